"""What recall finds in a user's other conversations, and what that costs."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from itertools import pairwise
from random import Random
from statistics import median

from middleware.memory import Memory
from middleware.stores import Key, create_store
from middleware.support import dumps

from . import datasets, text
from .chat import Answer, Chat
from .datasets import Sample
from .evidence import PASSAGE, RECALLED_TOKENS, RECENT_TOKENS, STALE, WHOLE, outcome_of, shares
from .lab import Failure, Lab, Provider, Server
from .measure import typical
from .recall import RECENT
from .report import Figure, Table, Verdict, at_least, at_most, ms, percent

POLICIES = {
    "recent": RECENT,
    "recall": RECENT | {"recall": {"max_tokens": RECALLED_TOKENS, "scope": "user"}},
    # A first turn has no history, so all of its budget can go to recall.
    "first": RECENT | {"recall": {"max_tokens": RECENT_TOKENS + RECALLED_TOKENS, "scope": "user"}},
}

_PARTS = 5
_TURNS = 39  # Of 130 tokens each, so that 200 conversations have a million.

Move = Callable[[list[Chat], int], Awaitable[Answer]]


async def run(lab: Lab) -> AsyncIterator[Table]:
    provider = await lab.provider()
    routes = {name: provider.upstream() | {"memory": policy} for name, policy in POLICIES.items()}
    server = await lab.backscroll(routes)
    sets = {}
    if path := lab.options.locomo:
        sets["LoCoMo"] = datasets.locomo(path)
    if path := lab.options.beam:
        sets["BEAM"] = datasets.beam(path)
    if sets:
        yield await evidence(
            provider, server, {name: lab.size(each, each[:1]) for name, each in sets.items()}
        )
    else:
        print("Leaving out evidence recall, which needs --locomo FILE or --beam FILE", file=sys.stderr)
    yield await warm(lab, server)
    yield await cold(lab, server)


async def load(server: Server, user: str, samples: Sequence[Sample], model: str) -> list[Chat]:
    """Straight into the server's store, since a request cannot date its messages."""
    memory = Memory(create_store("sqlite:///backscroll.db", base=server.folder))
    await memory.open()
    chats = []
    for sample in samples:
        chat = Chat(server, model, expects=None, user=user, history=list(sample.messages))
        rows = [dumps(entry.record) for entry in sample.entries()]
        now = time.time_ns() // 1000
        await memory.restore(Key("bench", chat.id), None, rows, now, now, user)
        chats.append(chat)
    await memory.close()
    return chats


def split(sample: Sample) -> list[Sample]:
    """Into conversations of about the same length, each of which starts with the user."""
    starts = [place for place, message in enumerate(sample.messages) if message["role"] == "user"]
    cuts = [0, *(starts[len(starts) * part // _PARTS] for part in range(1, _PARTS)), len(sample.messages)]
    return [Sample(sample.messages[start:end], sample.times[start:end], []) for start, end in pairwise(cuts)]


async def evidence(provider: Provider, server: Server, sets: dict[str, list[Sample]]) -> Table:
    table = Table(
        "Evidence recall from a user's other conversations",
        ["Evidence in the prompt", "2,000 recalled"],
        "Each chat is split over five conversations, and each question is the first of a sixth.",
    )
    for name, samples in sets.items():
        outcomes = []
        for number, sample in enumerate(samples):
            user = f"{name}-{number}"
            await load(server, user, split(sample), "first")
            for question in sample.questions:
                await Chat(server, "first", user=user).aside([{"role": "user", "content": question.text}])
                prompt = "\n".join(message["content"] for message in await provider.get("/last"))
                outcomes.append(outcome_of(sample, question, prompt))
        for measure, share in shares(outcomes).items():
            figure: Figure | Verdict = percent(share)
            if (name, measure) == ("BEAM", WHOLE):
                figure = at_least(percent(share), 65)
            if measure in (WHOLE, PASSAGE, STALE):
                table.add(f"{name}: {measure}", figure)
    return table


async def regular(lab: Lab, server: Server, user: str, model: str) -> list[Chat]:
    """A user with 200 conversations, and a million tokens in them."""
    random, now = Random(0), int(time.time())
    samples = []
    for days_ago in range(lab.size(200, 20), 0, -1):
        messages = text.history(_TURNS, random)
        samples.append(Sample(messages, [now - days_ago * 86_400] * len(messages), []))
    return await load(server, user, samples, model)


async def stay(chats: list[Chat], step: int) -> Answer:
    return await chats[-1].turn()


async def alternate(chats: list[Chat], step: int) -> Answer:
    return await chats[-2 - step % 2].turn()


async def add_to_old(chats: list[Chat], step: int) -> Answer:
    return await chats[step % len(chats)].turn()


async def regenerate_in_old(chats: list[Chat], step: int) -> Answer:
    chat = chats[(step + len(chats) // 2) % len(chats)]
    answer = await chat.send(chat.body(chat.last(2)[:-1]))
    chat.history[-1] = {"role": "assistant", "content": answer.text}
    return answer


async def begin_new(chats: list[Chat], step: int) -> Answer:
    return await Chat(chats[0].server, chats[0].model, expects=None, user=chats[0].user).turn()


MOVES: dict[str, Move] = {
    "Stays in one conversation": stay,
    "Alternates between two": alternate,
    "Adds to another old one each time": add_to_old,
    "Regenerates in another old one each time": regenerate_in_old,
    "Begins a new one each time": begin_new,
}


async def warm(lab: Lab, server: Server) -> Table:
    table = Table(
        "The time that a user's 200 conversations add to a turn",
        ["The user", "Without recall", "With", "CPU added", "Added"],
    )
    users = {model: await regular(lab, server, f"warm-{model}", model) for model in ("recent", "recall")}
    await users["recall"][-1].turn()
    for case, move in MOVES.items():
        answers: dict[str, list[Answer]] = {model: [] for model in users}
        cpu: dict[str, list[float]] = {model: [] for model in users}
        for step in range(lab.size(50, 5)):
            for model, chats in users.items():
                cpu_before = server.cpu()
                answers[model].append(await move(chats, step))
                cpu[model].append(server.cpu() - cpu_before)
        if not all(int(answer.headers["x-memory-recalled"]) for answer in answers["recall"]):
            raise Failure("A turn recalled nothing.")
        before, after = typical(answers["recent"]), typical(answers["recall"])
        cpu_added = median(cpu["recall"]) - median(cpu["recent"])
        table.add(case, ms(before), ms(after), ms(cpu_added), at_most(ms(after - before), 10))
    return table


async def cold(lab: Lab, server: Server) -> Table:
    table = Table(
        "Another client's turns, while such a user's index is built",
        ["The user's requests at once", "Which took", "Usual turn", "Median turn", "Longest delay"],
    )
    bystander = await Chat(server, "recent", expects=None).begin()
    for count in 1, 4:
        chats = await regular(lab, server, f"cold-{count}", "recall")
        usual = typical([await bystander.turn() for _ in range(lab.size(100, 10))])
        first_turns = asyncio.gather(*(chat.turn() for chat in chats[-count:]))
        waits = []
        while not first_turns.done():
            waits.append((await bystander.turn()).seconds)
        took = Figure(max(answer.seconds for answer in await first_turns), "s")
        table.add(str(count), took, ms(usual), ms(median(waits)), at_most(ms(max(waits) - usual), 100))
    return table
