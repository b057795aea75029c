"""Seeded conversations of every kind of client, on every policy, straight through the memory layer."""

import random

import pytest

from middleware.errors import ApiError
from middleware.messages.tokens import count
from middleware.prompt import Policy, Recall
from tests.middleware.direct import APIS, Direct
from tests.provider import assistant, calls, check_prompt, result, user

POLICIES = {
    "window": Policy("window", turns=3),
    "budget": Policy("token_budget", max_tokens=300),
    "summary": Policy("summary", max_tokens=300),
    "recall": Policy("token_budget", max_tokens=300, recall=Recall(200)),
}
EXAMPLES = [user("example"), assistant("example answer")]


def flat(turns):
    return [message for turn in turns for message in turn]


def hide_tools(turns):
    return [message for turn in turns for message in (turn[0], turn[-1])]


def reshape(message):
    """As SDKs do: reasoning dropped, text trimmed, arguments and nulls rewritten."""
    if message["role"] != "assistant":
        return message
    ids = [call["id"] for call in message.get("tool_calls", ())]
    return (calls(*ids, arguments="{}") if ids else assistant(message["content"].strip())) | {"refusal": None}


# What each kind of client sends, given its finished turns, the open turn and that turn's newest messages.
CLIENTS = {
    "new only": lambda done, open, new: new,
    "open turn": lambda done, open, new: open,
    "full": lambda done, open, new: flat(done) + open,
    "reshaping": lambda done, open, new: [reshape(message) for message in flat(done) + open],
    "last turns": lambda done, open, new: flat(done[-3:]) + open,
    "last messages": lambda done, open, new: (flat(done) + open)[-len(new) - 3 :],
    "hiding tools": lambda done, open, new: hide_tools(done) + open,
    "few-shot": lambda done, open, new: EXAMPLES + open,
    "few-shot, last turns": lambda done, open, new: EXAMPLES + flat(done[-2:]) + open,
    "regenerating": lambda done, open, new: flat(done) + open,
    "rewording": lambda done, open, new: [*flat(done), user(open[0]["content"] + " [context]"), *open[1:]],
}


class Session:
    def __init__(self, policy, api, seed):
        self.random = random.Random(seed)
        self.policy = policy
        self.api = api
        self.direct = Direct(policy, chance=self.random)
        self.serial = 0

    def text(self, short):
        self.serial += 1
        if self.random.random() < 0.5:
            return short
        return f"text {self.serial} " + " ".join(
            self.random.choices(["oak", "elm", "fir"], k=self.random.choice([2, 20, 400]))
        )

    def reply(self):
        if self.random.random() < 0.3:
            ids = [f"call_{self.serial}_{n}" for n in range(self.random.randint(1, 3))]
            self.serial += 1
            return calls(*ids, arguments=self.random.choice(['{"a": 1}', '{"a', ""]), reasoning_content="hm")
        return assistant(self.text("OK") + self.random.choice(["", "\n"]))

    async def send(self, messages, reply):
        """Whether the reply was acknowledged. Without one, the provider fails."""

        def answer(body):
            try:
                check_prompt(self.api.prompt_in(body))
            except (AssertionError, ValueError) as error:
                raise ApiError(400, "malformed") from error
            if reply is None:
                raise ApiError(500, "scripted")
            return self.api.reply(reply)

        answered = await self.direct.send(self.api.request(messages), answer, self.api.inbound)
        assert answered.status in (200, 500), answered.body
        self.check_budget(answered.report.memory, self.api.prompt_in(self.direct.prompts[-1]))
        return answered.status == 200

    def check_budget(self, prompt, sent):
        policy = self.policy
        if policy.policy == "window":
            assert len(prompt.history) <= policy.turns
        elif policy.policy == "token_budget":
            questions = [n for n, message in enumerate(sent) if message["role"] == "user"]
            history = sent[2 * len(prompt.preamble) : questions[-1 - len(prompt.recalled)]]
            texts = [message["content"] or "" for message in history]
            texts += [
                call["function"]["arguments"] for message in history for call in message.get("tool_calls", ())
            ]
            assert sum(map(count, texts)) + 3 * len(history) <= policy.max_tokens


@pytest.mark.parametrize("kind", CLIENTS)
@pytest.mark.parametrize("policy", POLICIES)
async def test_nothing_is_lost_or_doubled(kind, policy):
    for seed, api in enumerate(APIS.values()):
        session, done = Session(POLICIES[policy], api, f"{kind} {policy} {seed}"), []
        chance = session.random.random
        for _ in range(45):
            if kind == "regenerating" and len(done) > 1 and chance() < 0.3:
                del done[session.random.randrange(max(1, len(done) - 4), len(done)) :]
                if done[-1][0]["content"] == "yes":
                    done.append([user(f"edited {session.serial}")])
                    done[-1].append(assistant(f"anew {session.serial}"))
                    assert await session.send(flat(done)[:-1], done[-1][-1])
            open = new = [user(session.text("yes") if done else "hello")]
            while new:
                sent = CLIENTS[kind](done, open, new)
                if chance() < 0.1:
                    assert not await session.send(sent, None)
                reply = session.reply()
                assert await session.send(sent, reply)
                new = [result(call["id"], session.text("OK")) for call in reply.get("tool_calls", ())]
                open = [*open, reply, *new]
            done.append(open)
        expected = EXAMPLES * kind.startswith("few-shot") + flat(done)
        if kind == "rewording":
            expected[-len(open)] = user(open[0]["content"] + " [context]")
        assert await session.direct.stored() == list(map(api.as_stored, expected)), seed
        await session.direct.close()
