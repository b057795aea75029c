"""What recall finds in two public sets of long chats, and what it costs."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from itertools import cycle
from statistics import mean

from middleware.memory import Memory
from middleware.stores import Key, create_store
from middleware.support import dumps

from . import datasets, text
from .chat import Answer, Chat
from .datasets import Sample
from .evidence import PASSAGE, RECALLED_TOKENS, RECENT_TOKENS, STALE, WHOLE, outcome_of, shares
from .lab import Failure, Lab, Provider, Server
from .measure import one_at_a_time, typical
from .report import Figure, Table, Verdict, at_least, at_most, ms, percent

RECENT = {"policy": "token_budget", "max_tokens": RECENT_TOKENS}
RECALL = RECENT | {"recall": {"max_tokens": RECALLED_TOKENS}}
MEANING = RECENT | {"recall": {"max_tokens": RECALLED_TOKENS, "embeddings": "embedder"}}
POLICIES = {
    "recall": RECALL,
    "recent": RECENT,
    "plain": RECENT | {"max_tokens": RECENT_TOKENS + RECALLED_TOKENS},
}

_FOLLOW_UPS = (
    "And when was that?",
    "Can you tell me more about that?",
    "Why?",
    "What else did I say about it?",
)
_AT_LEAST = {("LoCoMo", WHOLE): 89, ("BEAM", WHOLE): 70, ("BEAM", PASSAGE): 56}
_AT_MOST = {("BEAM", STALE): 15}

Loaded = list[tuple[Sample, Chat]]


async def run(lab: Lab) -> AsyncIterator[Table]:
    provider = await lab.provider()
    routes = {name: provider.upstream() | {"memory": policy} for name, policy in POLICIES.items()}
    if lab.options.embeddings:
        url, model = lab.options.embeddings
        routes["embedder"] = {"model": f"openai/{model}", "api_base": url, "api_key": "none"}
        routes["meaning"] = provider.upstream() | {"memory": MEANING}
    server = await lab.backscroll(routes)
    sets = {}
    if path := lab.options.locomo:
        sets["LoCoMo"] = datasets.locomo(path)
        sets["LoCoMo, undated"] = [sample.as_plain_text() for sample in sets["LoCoMo"]]
    if path := lab.options.beam:
        sets["BEAM"] = datasets.beam(path)
    loaded = {name: await load(server, lab.size(samples, samples[:1])) for name, samples in sets.items()}
    if loaded:
        yield await evidence(provider, loaded)
        yield await follow_ups(provider, loaded)
        if lab.options.embeddings:
            yield await with_embeddings(provider, loaded)
    else:
        print("Leaving out evidence recall, which needs --locomo FILE or --beam FILE", file=sys.stderr)
    yield await cost(lab, server)


async def load(server: Server, samples: list[Sample]) -> Loaded:
    """Straight into the server's store, since a request cannot date its messages."""
    memory = Memory(create_store("sqlite:///backscroll.db", base=server.folder))
    await memory.open()
    loaded = [(sample, Chat(server)) for sample in samples]
    for sample, chat in loaded:
        rows = [dumps(entry.record) for entry in sample.entries()]
        now = time.time_ns() // 1000
        await memory.restore(Key("bench", chat.id), None, rows, now, now)
    await memory.close()
    return loaded


async def found(provider: Provider, loaded: Loaded, route: str, asked: str = "alone") -> dict[str, float]:
    """The measures for every question, `asked` "alone", "with a follow-up" or "after another"."""
    outcomes = []
    for sample, chat in loaded:
        chat.model = route
        for number, (question, follow_up) in enumerate(zip(sample.questions, cycle(_FOLLOW_UPS))):
            another = sample.questions[number - len(sample.questions) // 2]
            *earlier, last = {
                "alone": [question.text],
                "with a follow-up": [question.text, follow_up],
                "after another": [another.text, question.text],
            }[asked]
            messages = [message for each in earlier for message in text.turn(each, "Let me think.")]
            await chat.aside([*messages, {"role": "user", "content": last}])
            prompt = "\n".join(message["content"] for message in await provider.get("/last"))
            outcomes.append(outcome_of(sample, question, prompt))
    return shares(outcomes)


async def evidence(provider: Provider, sets: dict[str, Loaded]) -> Table:
    table = Table(
        "Evidence recall",
        ["Evidence in the prompt", "Newest 2,000 tokens", "Newest 500, and 1,500 recalled"],
        " ".join(map(_size_of, sets.items())) + " This is not the accuracy of answers.",
    )
    for name, loaded in sets.items():
        plain = await found(provider, loaded, "plain")
        for measure, share in (await found(provider, loaded, "recall")).items():
            figure: Figure | Verdict = percent(share)
            if bound := _AT_LEAST.get((name, measure)):
                figure = at_least(percent(share), bound)
            elif bound := _AT_MOST.get((name, measure)):
                figure = at_most(percent(share), bound)
            table.add(f"{name}: {measure}", percent(plain[measure]), figure)
    return table


async def follow_ups(provider: Provider, sets: dict[str, Loaded]) -> Table:
    table = Table("Follow-ups", ["Asked", "Alone", "So", "Points lost"])
    for name, loaded in sets.items():
        alone = (await found(provider, loaded, "recall"))[WHOLE]
        for asked in "with a follow-up", "after another":
            share = (await found(provider, loaded, "recall", asked))[WHOLE]
            lost = at_most(Figure(100 * (alone - share)), 3)
            table.add(f"{name}: {asked}", percent(alone), percent(share), lost)
    return table


async def with_embeddings(provider: Provider, sets: dict[str, Loaded]) -> Table:
    table = Table(
        "Evidence recall with embeddings", ["Evidence in the prompt", "Words alone", "With the model"]
    )
    for name, loaded in sets.items():
        for _, chat in loaded:
            await embedded(chat)
        alone = await found(provider, loaded, "recall")
        for measure, share in (await found(provider, loaded, "meaning")).items():
            targets = {("LoCoMo", WHOLE): 92, ("BEAM", WHOLE): round(100 * alone[WHOLE], 2)}
            bound = targets.get((name, measure))
            figure = at_least(percent(share), bound) if bound else percent(share)
            table.add(f"{name}: {measure}", percent(alone[measure]), figure)
    return table


async def embedded(chat: Chat) -> None:
    """Wait until all of a conversation's messages have vectors."""
    chat.model = "meaning"
    path = f"/v1/conversations/{chat.id}/context"
    for _ in range(600):
        await chat.aside([{"role": "user", "content": "Thanks"}])
        if (await chat.server.get(path, route="meaning", q="Any news"))["recall_embedded"] == 1:
            return
        await asyncio.sleep(1)
    raise Failure(f"The embedding model has not caught up:\n{chat.server.log.read_text()[-2000:]}")


def _size_of(named: tuple[str, Loaded]) -> str:
    name, loaded = named
    questions = sum(len(sample.questions) for sample, _ in loaded)
    return f"{name}: {questions} questions on {len(loaded)} conversations."


async def cost(lab: Lab, server: Server) -> Table:
    table = Table(
        "The time that recall adds to a turn", ["Index", "Without", "With", "Turns recalled", "Added"]
    )

    def add(case: str, plain: list[Answer], recalling: list[Answer], bound: float) -> None:
        recalled = Figure(mean(float(answer.headers["x-memory-recalled"]) for answer in recalling))
        before, after = typical(plain), typical(recalling)
        table.add(case, ms(before), ms(after), recalled, at_most(ms(after - before), bound))

    for turns, bound in (500, 3), (lab.size(20_000, 2000), 10):
        chats = {name: await Chat(server, name, expects=None).begin(turns) for name in ("recent", "recall")}
        answers = await one_at_a_time(chats, lab.size(10, 3), burst=10)
        add(f"Warm, {turns:,} turns", answers["recent"], answers["recall"], bound)

    first: dict[str, list[Answer]] = {"recent": [], "recall": []}
    for _ in range(lab.size(7, 3)):
        for name, each in first.items():
            chat = await Chat(server, "recent", expects=None).begin(500)
            chat.model = name
            each.append(await chat.turn())
    add("Cold, 500 turns", first["recent"], first["recall"], 100)
    return table
