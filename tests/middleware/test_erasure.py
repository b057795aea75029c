"""Which copies go with an erased message, and what a client that still has it can do."""

import asyncio
import sqlite3
from contextlib import aclosing, closing

import pytest

from middleware.errors import StoreError
from middleware.history import decode
from middleware.memory import Memory
from middleware.stores import Key
from tests.middleware.direct import APIS, Direct
from tests.provider import assistant, brief, calls, result, user
from tests.stores.helpers import on_disk

X = "[Erased]"
SECRET = "my password is zyzzyva"


class Chat(Direct):
    async def say(self, *texts, reply, mode="auto"):
        """Strings alternate between the user and the assistant. The model must get just what is resent."""
        roles = user, assistant
        sent = [roles[at % 2](text) if isinstance(text, str) else text for at, text in enumerate(texts)]
        reply = assistant(reply) if isinstance(reply, str) else reply
        answered = await self.send({"messages": sent}, lambda _: APIS["chat"].reply(reply), mode=mode)
        assert answered.status == 200
        return self.prompts[-1]["messages"] == sent

    async def add(self, *texts):
        for question, reply in zip(texts[::2], texts[1::2], strict=True):
            await self.say(question, reply=reply, mode="append")

    async def erase_text(self, text, status="complete", which=0):
        rows = await self.listed(superseded=True)
        await self.erase(
            [row["id"] for row in rows if (row["content"], row["status"]) == (text, status)][which]
        )

    async def live(self):
        return brief(await self.stored())

    async def everything(self):
        return brief(await self.listed(superseded=True))

    async def aclose(self):
        await self.close()

    async def holds(self, word):
        return word.encode() in b"".join(await self.rows())


@pytest.fixture
async def chat():
    chat = Chat()
    yield chat
    await chat.close()


@pytest.mark.parametrize("named", ["complete", "superseded"])
async def test_the_copies_of_a_regenerate_go_and_other_turns_with_the_same_words_stay(chat, named):
    await chat.add("yes", "A1", "Q2", "A2", "yes", "A3")
    for reply in "B3", "C3":
        await chat.say("yes", "A1", "Q2", "A2", "yes", reply=reply)
    await chat.add("yes", "A4")
    await chat.erase_text("yes", named, which=1)
    assert await chat.everything() == ["yes", "A1", "Q2", "A2", X, "A3", X, "B3", X, "C3", "yes", "A4"]


@pytest.mark.parametrize("named", ["complete", "superseded"])
@pytest.mark.parametrize("later", [[], ["Q3", "A3"]], ids=["written again", "amended"])
async def test_every_wording_goes(chat, named, later):
    await chat.add("Q1", "A1", SECRET, "A2", *later)
    await chat.say("Q1", "A1", f"Well, {SECRET}", "A2", *later, "Q4", reply="A4")
    await chat.erase_text(SECRET if named == "superseded" else f"Well, {SECRET}", named)
    assert not await chat.holds("zyzzyva")
    assert await chat.live() == ["Q1", "A1", X, "A2", *later, "Q4", "A4"]


async def test_a_copy_in_the_amendment_of_its_neighbour_goes(chat):
    await chat.add("the first question", SECRET, "Q2", "A2")
    await chat.say("the very first question", SECRET, "Q2", "A2", "Q3", reply="A3")
    await chat.erase_text(SECRET)
    assert not await chat.holds("zyzzyva")
    assert await chat.live() == ["the very first question", X, "Q2", "A2", "Q3", "A3"]


@pytest.mark.parametrize(("named", "left"), [("complete", X), ("superseded", "my password is hidden")])
async def test_an_edit_takes_what_it_was_edited_from_and_not_the_reverse(chat, named, left):
    await chat.add("Q1", "A1", SECRET, "A2")
    await chat.say("Q1", "A1", "my password is hidden", reply="B2")
    await chat.erase_text(SECRET if named == "superseded" else "my password is hidden", named)
    assert await chat.everything() == ["Q1", "A1", X, "A2", left, "B2"]


@pytest.mark.parametrize("named", ["complete", "superseded"])
async def test_a_reply_goes_with_its_beginning(chat, named):
    await chat.add("Q1", SECRET)
    await chat.say("Q1", SECRET, reply=", you said")
    await chat.erase_text(SECRET if named == "superseded" else f"{SECRET}, you said", named)
    assert await chat.everything() == ["Q1", X, "Q1", X]


async def test_a_branch_that_the_client_came_back_to_goes(chat):
    await chat.add("Q1", "A1", SECRET, "A2")
    await chat.say("Q1", "A1", "Q9", reply="A9")
    await chat.say("Q1", "A1", SECRET, "A2", "Q3", reply="A3")
    await chat.erase_text(SECRET, "superseded")
    assert await chat.live() == ["Q1", "A1", X, "A2", "Q3", "A3"]


async def test_no_fingerprint_of_it_stays(chat):
    history = []
    for n in range(4):
        await chat.say(*history, user(SECRET), user(f"Q{n}"), reply=f"A{n}")
        history += [f"Q{n}", f"A{n}"]
    assert decode((await chat.rows())[-1]).state.passing
    await chat.erase_text(SECRET, "superseded")
    assert not await chat.holds("zyzzyva")
    assert not any(decode(row).state.passing for row in await chat.rows())


@pytest.mark.parametrize("mode", ["auto", "replace"])
@pytest.mark.parametrize("own_copy", [None, X, "[this message was removed]"])
@pytest.mark.parametrize(
    "erased", [[0], [1], [2], [3], [4], [5], [0, 1], [2, 3], [4, 5], [1, 2], [2, 3, 4, 5]]
)
async def test_it_matches_whatever_the_client_has_in_its_place(chat, erased, own_copy, mode):
    history = ["Q1", "A1", "Q2", "A2", "Q3", "A3"]
    await chat.add(*history)
    stored = [X if at in erased else text for at, text in enumerate(history)]
    for at in erased:
        await chat.erase_text(history[at])
        history[at] = own_copy or history[at]
    for turn in ["Q4", "A4"], ["Q5", "A5"]:
        assert await chat.say(*history, turn[0], reply=turn[1], mode=mode)
        history, stored = history + turn, stored + turn
        assert await chat.everything() == stored


@pytest.mark.parametrize("erased", [[SECRET], ["OK, noted"], [SECRET, "OK, noted"]])
async def test_a_client_that_resends_only_its_last_turn(chat, erased):
    await chat.add("Q1", "A1", SECRET, "OK, noted")
    for text in erased:
        await chat.erase_text(text)
    before = await chat.everything()
    await chat.say(SECRET, "OK, noted", "Q3", reply="A3")
    assert brief(chat.prompts[-1]["messages"]) == ["Q1", "A1", SECRET, "OK, noted", "Q3"]
    assert await chat.everything() == [*before, "Q3", "A3"]


async def test_a_recap_of_the_same_size_as_an_old_erased_turn_supersedes_nothing(chat):
    history = []
    for n in range(1, 6):
        await chat.say(*history, f"Q{n}", reply=f"A{n}")
        history += [f"Q{n}", f"A{n}"]
    for text in "Q2", "A2":
        await chat.erase_text(text)
    before = await chat.live()
    assert await chat.say("R1", "B1", "Q6", reply="A6")
    assert await chat.live() == [*before, "Q6", "A6"]


async def test_an_edit_after_an_erased_first_turn_does_not_store_that_again(chat):
    await chat.add("Q1", "A1", "Q2", "A2", "Q3", "A3")
    for text in "Q1", "A1":
        await chat.erase_text(text)
    assert await chat.say("Q1", "A1", "never mind", reply="B2")
    assert await chat.live() == [X, X, "never mind", "B2"]


async def test_a_client_that_has_dropped_the_turn_too(chat):
    await chat.add("Q1", "A1", "Q2", "A2", "Q3", "A3")
    for text in "Q2", "A2":
        await chat.erase_text(text)
    await chat.say("Q1", "A1", "Q3", "A3", "Q4", reply="A4")
    assert brief(chat.prompts[-1]["messages"]) == ["Q1", "A1", X, X, "Q3", "A3", "Q4"]
    assert await chat.everything() == ["Q1", "A1", X, X, "Q3", "A3", "Q4", "A4"]


@pytest.mark.parametrize("history", [[], ["Q1", "A1", SECRET, "A2"]])
async def test_the_same_question_typed_again_is_new(chat, history):
    await chat.add("Q1", "A1", SECRET, "A2")
    await chat.erase_text(SECRET)
    await chat.say(*history, SECRET, reply="A3")
    assert await chat.everything() == ["Q1", "A1", X, "A2", SECRET, "A3"]


@pytest.mark.parametrize(("asked", "stored"), [(SECRET, X), ("never mind", "never mind")])
async def test_a_regenerate_leaves_it_erased_and_an_edit_is_stored(chat, asked, stored):
    await chat.add("Q1", "A1", SECRET, "A2")
    await chat.erase_text(SECRET)
    assert await chat.say("Q1", "A1", asked, reply="B2")
    assert await chat.live() == ["Q1", "A1", stored, "B2"]


@pytest.mark.parametrize(("prefill", "stored"), [([], "more"), (["Sure: "], "Sure: more"), ([SECRET], X)])
async def test_an_erased_reply_can_be_regenerated_and_stays_erased_if_continued(chat, prefill, stored):
    await chat.add("Q1", "A1", "Q2", SECRET)
    await chat.erase_text(SECRET)
    assert await chat.say("Q1", "A1", "Q2", *prefill, reply="more")
    assert await chat.live() == ["Q1", "A1", "Q2", stored]
    assert not await chat.holds("zyzzyva")


async def test_a_result_stays_erased_when_its_answer_is_regenerated(chat):
    loop = ["Q1", calls("call_1"), result("call_1", SECRET)]
    await chat.say("Q1", reply=loop[1])
    await chat.say(*loop, reply="A1")
    await chat.erase_text(SECRET)
    assert await chat.say(*loop, reply="B1")
    assert await chat.live() == ["Q1", "call:call_1", "result:call_1", "B1"]
    assert not await chat.holds("zyzzyva")


async def test_erasures_at_once_on_two_replicas_all_hold(chat):
    await chat.add(*(f"{kind}{n}" for n in range(12) for kind in "QA"))
    await asyncio.gather(*(chat.erase(row["id"]) for row in await chat.listed()))
    assert await chat.live() == [X] * 24


async def test_it_is_not_acknowledged_while_a_reader_keeps_the_text_in_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("middleware.stores.sql.sqlite.connection.TIMEOUT", 0.2)
    async with aclosing(Chat(url=f"sqlite:///{tmp_path}/a.db")) as chat:
        await chat.add(SECRET, "A1")
        question, _ = await chat.listed()
        with closing(sqlite3.connect(tmp_path / "a.db")) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM backscroll_conversations").fetchall()
            with pytest.raises(StoreError):
                await chat.erase(question["id"])
        await chat.erase(question["id"])
        assert b"zyzzyva" not in on_disk(tmp_path)


async def test_a_long_and_busy_conversation_neither_starves_it_nor_loses_a_turn(tmp_path):
    async with aclosing(Chat(url=f"sqlite:///{tmp_path}/a.db", replicas=1)) as chat:
        await chat.store.open()
        conversation = await Memory(chat.store).conversation(Key("t", "c"))
        await conversation.add([user(SECRET), *[assistant("OK"), user("and")] * 2000, assistant("OK")])
        erasing = asyncio.create_task(chat.erase_text(SECRET))
        turns = 0
        while not erasing.done():
            turns += 1
            await chat.say(f"Q{turns}", reply="A")
        await erasing
        live = await chat.live()
    assert turns > 5
    assert (live[0], live[4002::2]) == (X, [f"Q{n + 1}" for n in range(turns)])
