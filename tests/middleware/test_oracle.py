"""The model gets what a resending client sent, whatever its habits, and the transcript stays clean."""

import os
import random
import re

import pytest

from middleware.prompt import Policy
from tests.middleware.direct import APIS, Direct
from tests.middleware.resender import Resender
from tests.provider import assistant, calls, check_prompt, result, system, user

SEEDS = int(os.environ.get("BACKSCROLL_TEST_SEEDS", "40"))
CLOCK_AND_SHORT_REPLY = {122, 142, 265}
TURNS = 16


def without_reasoning(messages):
    return [{key: value for key, value in m.items() if key != "reasoning_content"} for m in messages]


class Chat:
    """Drives one simulated program. `check` is given what it sent and what the provider got."""

    def __init__(self, api, seed, check, **memory):
        self.chance = random.Random(seed)
        self.client = Resender(self.chance)
        self.direct = Direct(chance=self.chance, **memory)
        self._api = api
        self._check = check

    async def run(self):
        client, chance = self.client, self.chance
        since_compacting = 0
        for _ in range(TURNS):
            move = chance.random()
            since_compacting += 1
            if move < 0.15 and since_compacting > 3 and len(client.turns) > 3:
                client.go_back(chance.randint(1, 2), edit=chance.random() < 0.5)
            elif move < 0.25 and since_compacting > 4 and len(client.turns) > 5:
                client.compact(keep=chance.randint(0, 2))
                client.ask()
                since_compacting = 0
            else:
                client.ask()
            await self._answer()
            if chance.random() < 0.1:
                await self._continue()
            await self._between_requests()
        client.ask()
        await self._answer()  # Each request settles the one before.
        self.stored = await self.direct.stored()
        self.rows = await self.direct.rows()
        await self.direct.close()

    async def _between_requests(self):
        pass

    async def _answer(self):
        client, chance = self.client, self.chance
        while chance.random() < 0.3:
            call = client.call()
            await self._send(client.request(tail=[None])[:-1], call)
            if chance.random() < 0.2:
                task = [system("You are a sub-agent."), user(client.text("Subtask"))]
                await self._send(task, assistant(client.text("Subresult")), check=False)
            client.take_call(call)
            await self._between_requests()
        reply = assistant(client.text("A"), reasoning_content="hm")
        await self._send(client.request(), reply)
        client.take_answer(reply)

    async def _continue(self):
        """Either with the reply so far as a prefill, or with a "go on" that the client then forgets."""
        client = self.client
        more = f" {client.text('More')}"
        so_far = client.turns[-1][-1]
        tail = [None] if self.chance.random() < 0.5 else [user("go on"), None]
        await self._send(client.request(tail)[:-1], assistant(more))
        client.turns[-1][-1] = so_far | {"content": so_far["content"] + more}

    async def _send(self, messages, reply, check=True):
        api = self._api
        answered = await self.direct.send(api.request(messages), lambda _: api.reply(reply), api.inbound)
        assert answered.status == 200
        if check:
            self._check(self.client, messages, without_reasoning(api.prompt_in(self.direct.prompts[-1])))


class ChatWithErasures(Chat):
    """Someone erases messages, recent ones above all, and the program knows nothing of it."""

    def __init__(self, *args, **memory):
        super().__init__(*args, **memory)
        self.erased = set()  # By their first words.
        self._asked = []

    async def _send(self, messages, reply, check=True):
        said = _marked(turn[0]["content"] for turn in self.client.said)
        replaced = self._asked[len(said) - 1 : len(said)]
        self._asked = said
        await super()._send(messages, reply, check)
        is_edit_of_erased = self.erased.intersection(replaced) and replaced != said[-1:]
        if is_edit_of_erased and f'"{said[-1]}'.encode() not in b"".join(await self.direct.rows()):
            self.erased.add(said[-1])  # It has the same size, and so cannot be told from a regenerate.

    async def _between_requests(self):
        chance = self.chance
        if chance.random() > 0.3:
            return
        rows = await self.direct.listed()
        turn = rows[-1]["turn"] - chance.choice([0, 0, 1, 2, 5])
        rows = [
            row
            for row in rows
            if row["turn"] == turn and (_marked([row["content"] or ""]) or "tool_calls" in row)
        ]
        for row in rows if chance.random() < 0.3 else chance.sample(rows, min(1, len(rows))):
            await self.direct.erase(row["id"])
            self.erased.update(_marked([row["content"] or ""]))


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("seed", sorted({*range(SEEDS), *CLOCK_AND_SHORT_REPLY}))
async def test_with_room_to_spare_the_model_gets_what_was_sent(api, seed):
    def check(client, sent, got):
        assert got == sent, client.habits

    chat = Chat(APIS[api], seed, check)
    await chat.run()

    stored = [message["content"] or "" for message in chat.stored]
    said = [message["content"] or "" for turn in chat.client.said for message in turn]
    assert _marked(stored) == _marked(said), chat.client.habits
    passing = [text for text in stored if text.startswith(("[Note", "<reminder>", "Recap", "Sub", "go on"))]
    assert len(passing) <= 1, chat.client.habits  # One that came once is not yet known to move.


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("seed", range(SEEDS // 2))
async def test_what_is_erased_still_reaches_the_model_and_is_never_stored_again(api, seed):
    def check(client, sent, got):
        assert got == sent, client.habits

    chat = ChatWithErasures(APIS[api], seed, check)
    await chat.run()

    words = set(re.findall(r"\w+", b"".join(chat.rows).decode()))
    assert not chat.erased & words, chat.client.habits
    said = _marked(message["content"] or "" for turn in chat.client.said for message in turn)
    stored = [message["content"] or "" for message in chat.stored if "tool_calls" not in message]
    expected = ["Qerased" if word in chat.erased else word for word in said]
    assert _marked(text.replace("[Erased]", "Qerased") for text in stored) == expected, chat.client.habits


def _marked(texts):
    """The questions and answers, by their first words."""
    words = (text.removeprefix("Sure:").split() for text in texts)
    return [first[0] for first in words if first and first[0][0] in "QAT" and first[0][1:].islower()]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("seed", range(SEEDS // 2))
async def test_with_a_tight_budget_the_prompt_is_valid_and_keeps_what_is_never_cut(api, seed):
    def check(client, sent, got):
        check_prompt(got)
        assert [m for m in got if m["role"] == "system"] == [m for m in sent if m["role"] == "system"]
        said = [message for message in sent if message["role"] != "system"]
        kept = [message for message in got if message["role"] != "system"]
        front = len(client.preamble()) + len(client.recap)
        assert kept[:front] == said[:front], client.habits
        question = client.turns[-1][0]["content"]
        opening = max(n for n, message in enumerate(said) if (message["content"] or "").startswith(question))
        if said[-1] != user("go on"):
            assert kept[opening - len(said) :] == said[opening:], client.habits

    policies = [Policy("window", turns=1), Policy("token_budget", max_tokens=100), Policy("summary", turns=2)]
    chat = Chat if seed % 4 else ChatWithErasures
    await chat(APIS[api], seed, check, policy=policies[seed % 3]).run()


@pytest.mark.parametrize("calls_a_turn", [5, 100])
async def test_a_clock_in_the_first_message_is_not_stored_again_and_again(calls_a_turn):
    async def stored_bytes(has_clock):
        direct, later = Direct(), []
        for n in range(100):
            task = "Mend the parser. " * 50 + f"It is {n // 60}:{n % 60:02}." * has_clock
            reply = calls(f"call_{n}")
            await direct.send(
                {"messages": [user(task), *later]}, lambda _, reply=reply: APIS["chat"].reply(reply)
            )
            later += [reply, result(f"call_{n}", "line " * 40)]
            if n % calls_a_turn == calls_a_turn - 1:
                later += [assistant(f"Done with step {n}."), user("Next.")]
        return await direct.stored_bytes()

    assert await stored_bytes(True) < 2 * await stored_bytes(False)
