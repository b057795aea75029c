"""JSON that is handled in pieces comes out as it would whole."""

import asyncio
import json as plain_json
import random
import sys
import threading
import time

import pytest

from middleware.history.records import Entry, Pin, Record, State, System
from middleware.history.rows import entries_of, rows_of
from middleware.support import (
    HEAVY_BYTES,
    all_of,
    count_values,
    dumps,
    dumps_elements,
    is_heavy,
    json,
    loads,
    offload,
    pieces,
)

ALPHABETS = "ab", 'a"\\\nu\x01', "aé", "a中é\\", 'aaaa🙂中"', "🙂"


@pytest.fixture
def tiny_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "SLICE", 20)
    monkeypatch.setattr(pieces, "HEAVY_BYTES", 0)


def offloaded(work):
    return asyncio.run(offload(True, work))


def any_text(chance):
    runs = (chance.choices(chance.choice(ALPHABETS), k=chance.randint(0, 30)) for _ in range(2))
    return "".join(character for run in runs for character in run)


def any_value(chance, depth=3):
    if not depth or chance.random() < 0.2:
        return chance.choice([any_text(chance), any_text(chance), None, False, 1.5, 10**30])
    values = [any_value(chance, depth - 1) for _ in range(chance.randint(0, 4))]
    return chance.choice([values, {any_text(chance): value for value in values}])


def test_a_count_of_values_ignores_text_wherever_a_slice_ends(monkeypatch):
    chance = random.Random(0)
    for _ in range(300):
        monkeypatch.setattr(json, "_SLICE", chance.randint(1, 9))
        texts = ["".join(chance.choices('\\",[{a\n', k=chance.randint(0, 12))) for _ in range(5)]
        assert count_values(dumps(texts)) == 1 + len(texts)


def test_a_value_is_the_same_when_written_and_read_in_pieces(tiny_pieces):
    chance = random.Random(0)
    deep = loads("[" * 199 + '"' + "a" * 50 + '"' + "]" * 199)
    values = [deep, "half an emoji \ud83d" * 5, *(any_value(chance) for _ in range(150))]
    assert offloaded(lambda: list(map(dumps, values))) == list(map(dumps, values))
    lists = [[], values[2:], *([value] for value in values)]
    assert offloaded(lambda: list(map(dumps_elements, lists))) == [dumps(each)[1:-1] for each in lists]
    assert offloaded(lambda: [loads(dumps(value)) for value in values]) == values
    assert offloaded(lambda: [loads(f" {plain_json.dumps(value, indent=1)} ") for value in values]) == values


def test_a_string_that_was_read_in_pieces_is_as_narrow_as_any_other(tiny_pieces):
    for last in "a\x7f\x80\xff\u0100\uffff\U00010000\U0010ffff":
        text = "a" * 50 + last
        read = pieces.read(plain_json.dumps(text))
        assert (read, hash(read), sys.getsizeof(read)) == (text, hash(text), sys.getsizeof(text))


@pytest.mark.parametrize("fault", [b"\xff", b"\xe4\xb8", b"\\x", b"\\u12", b'"', b"\n"])
def test_malformed_json_is_refused_in_pieces_too(tiny_pieces, fault):
    for position in range(25):
        data = b'{"a":["%b%b%b"]}' % (b"z" * position, fault, b"z" * 40)
        with pytest.raises(ValueError):
            offloaded(lambda data=data: loads(data))


async def test_a_heavy_record_is_stored_and_read_as_any_other():
    messages = [
        {"role": "user", "content": "中" * HEAVY_BYTES + "🙂"},
        {"role": "assistant", "content": None},
    ]
    records = [
        Record("a", 1, 0, 1, 9, state=State(system=1), pin=Pin(1), messages=messages),
        Record("a", 1, 1, 1, 9, note=System("", messages, 5)),
    ]
    rows = await rows_of([Entry(seq, record) for seq, record in enumerate(records, 1)], is_heavy=True)
    assert rows == list(map(dumps, records))
    said, noted = await entries_of(rows, 1)
    assert said.record == records[0]
    assert noted.record.note == {"route": "", "messages": messages, "tokens": 5}


def test_a_value_of_many_small_parts_is_heavy():
    assert is_heavy({"parts": [{"text": "a"} for _ in range(30_000)]}, size=400_000)
    assert not is_heavy({"text": "a" * 400_000}, size=400_000)


async def test_work_done_side_by_side_takes_one_thread_at_a_time():
    busy = threading.Lock()

    def work():
        assert busy.acquire(blocking=False)
        time.sleep(0.01)
        busy.release()

    await all_of([offload(True, work) for _ in range(4)])
    together = threading.Barrier(2, timeout=10)  # Other work does not wait its turn.
    await asyncio.gather(offload(True, together.wait), offload(True, together.wait))
