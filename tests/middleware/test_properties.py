"""Seeded conversations of every kind of client, on every policy, straight through the memory layer."""

import asyncio
import json
import random
from functools import partial

import pytest

from middleware.ask import ask_model
from middleware.call import Call, Profile
from middleware.errors import ApiError
from middleware.memory import Memory
from middleware.messages import public
from middleware.messages.tokens import count
from middleware.prompt import Policy, Recall
from middleware.prompt.repair import Target
from middleware.stores import Key, create_store
from middleware.turn.flow import Flow
from middleware.wire.chat import CHAT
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
    def __init__(self, policy, seed):
        self.random = random.Random(seed)
        store = create_store("memory://")
        self.replicas = [Memory(store), Memory(store)]
        self.profile = Profile("main", policy, Target("m"))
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

        async def forward(reply, call, send):
            body = json.loads(await call.encode())
            check_prompt(body["messages"])
            if call.prompt:
                self.check_budget(call.prompt, body["messages"])
            if reply is None:
                raise ApiError(500, "scripted")
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await send(
                {"type": "http.response.body", "body": json.dumps({"choices": [{"message": reply}]}).encode()}
            )

        async def send(event):
            statuses.append(event.get("status"))

        statuses = []
        call = Call(
            CHAT, json.loads(json.dumps({"messages": messages})), self.profile, self.profile.target, "t", "c"
        )
        ask = partial(ask_model, partial(forward, assistant("the summary")), self.profile, "m")
        replica = self.random.choice(self.replicas)
        await Flow(replica, call, partial(forward, reply), ask, trusted=True)(asyncio.Event().wait, send)
        return statuses[0] == 200

    def check_budget(self, prompt, sent):
        policy = self.profile.policy
        if policy.policy == "window":
            assert len(prompt.history) <= policy.turns
        elif policy.policy == "token_budget":
            questions = [n for n, message in enumerate(sent) if message["role"] == "user"]
            history = sent[2 * len(prompt.examples) : questions[-1 - len(prompt.recalled)]]
            texts = [message["content"] or "" for message in history]
            texts += [
                call["function"]["arguments"] for message in history for call in message.get("tool_calls", ())
            ]
            assert sum(map(count, texts)) + 3 * len(history) <= policy.max_tokens

    async def stored(self):
        log = await Memory(self.replicas[0].store).logs.load(Key("t", "c"))
        await log.reach(lambda _: True)
        return [public(message) for turn in log.turns for message in turn.messages]


@pytest.mark.parametrize("kind", CLIENTS)
@pytest.mark.parametrize("policy", POLICIES)
async def test_nothing_is_lost_or_doubled(kind, policy):
    for seed in range(2):
        session, done = Session(POLICIES[policy], f"{kind} {policy} {seed}"), []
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
        assert await session.stored() == expected, seed
        for replica in session.replicas:
            await replica.close()
