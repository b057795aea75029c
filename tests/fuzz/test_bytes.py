"""Damaged bytes fail only with an ApiError, and how they are divided into reads changes nothing."""

import re
from contextlib import suppress
from random import Random

import pytest

from middleware.errors import ApiError
from middleware.wire import CHAT_OUT, INBOUND, Reply, sse, translated
from proxy.upstreams.forms import read_form, write_form
from tests.fuzz.mutation import SEEDS, garbled, split
from tests.fuzz.rig import as_stream, damaged_reply
from tests.fuzz.samples import APIS, CHAT, MESSAGES, REPLIES, REQUESTS, RESPONSES, question
from tests.middleware.direct import Direct

FORM = (
    b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nmain\r\n'
    b"--b\r\nContent-Disposition: form-data; name=\"image[]\"; filename*=utf-8''%C3%A5.png\r\n"
    b"Content-Type: image/png\r\n\r\n\x89PNG\r\n\r\n"
    b'--b\r\nContent-Disposition: form-data; name*0="ma"; name*1="sk"; filename="a b"\r\n'
    b"Content-Type: text/plain; charset=utf-8\r\n\r\n\r\n--b--\r\n"
)
CHARSETS = [b"x", b"idna", b"utf-16", b"undefined", b"hex", b"\0", b"utf-7''+2D0-"]

_made_up = re.compile(rb"[0-9a-f]{20,}|\b\d{10}\b")  # Ids and times.


def damaged_stream(api, random):
    if random.random() < 0.5:
        return damaged_reply(api, True, random)
    data = as_stream(api, random.choice(REPLIES[api])[1])
    data = data.replace(b"\n", random.choice([b"\n", b"\n", b"\r\n", b"\r"]))
    for _ in range(random.randrange(4)):
        data = garbled(data, random)
    return data


def try_framing(random):
    pieces = [b"data: {}", b"data:x", b"event: e", b": c", b"\n", b"\n", b"\n\n"]
    data = b"".join(random.choices(pieces, k=random.randint(1, 12)))
    data = data.replace(b"\n", random.choice([b"\n", b"\r\n", b"\r"]))
    framer = sse.Framer()
    blocks = list(map(framer.feed, split(data, random)))
    assert b"".join(blocks) + framer.flush() == data
    assert [event for block in blocks for event in sse.payloads(block)] == [e for _, e in sse.events(data)]


async def try_capture(random):
    api = random.choice(APIS)
    data = damaged_stream(api, random)

    async def outcome(reads):
        direct = Direct()
        answer = await direct.send(question(api) | {"stream": True}, lambda _: reads, INBOUND[f"/{api}"])
        stored = []
        with suppress(ApiError):
            stored = await direct.stored(private=True)
        return answer.report.outcome, stored

    assert await outcome([data]) == await outcome(split(data, random)), data


async def try_translation(random):
    api = random.choice([RESPONSES, MESSAGES])
    data, request = damaged_stream(CHAT, random), REQUESTS[api][2]

    async def outcome(reads):
        reads = iter(reads)

        async def read(take=None):
            return next(reads, b"")

        async def on_life(comments):
            pass

        translator = INBOUND[f"/{api}"].chat_translator(request)
        written = []
        try:
            reply = await translated(Reply("m", CHAT_OUT, [], await read(), read), translator, on_life)
            written.append(reply.body)
            while written[-1]:
                written.append(await reply.read())
        except ApiError as error:
            written.append(translator.error_events(error))
        return _made_up.sub(b"", b"".join(written))

    assert await outcome([data]) == await outcome(split(data, random)), data


def try_form(random):
    data, content_type = FORM, b'multipart/form-data; boundary="b"'
    for _ in range(random.randint(1, 4)):
        data = garbled(data, random)
    if random.random() < 0.5:
        data = data.replace(b"utf-8", random.choice(CHARSETS), random.randint(1, 2))
    if random.random() < 0.1:
        content_type = garbled(content_type, random)
    with suppress(ApiError):
        write_form(read_form(data, content_type.decode("latin-1")))()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("attempt", [try_framing, try_form])
def test_readers(attempt, seed):
    for number in range(500):
        attempt(Random(f"{seed} {number}"))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("attempt", [try_capture, try_translation])
async def test_streams(attempt, seed):
    for number in range(100):
        await attempt(Random(f"{seed} {number}"))
