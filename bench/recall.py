"""What recall finds, on the LoCoMo conversations (Maharana et al., 2024), and what it costs."""

import json
import re
import sys
from collections.abc import AsyncIterator
from statistics import mean

from .chat import Answer, Chat
from .formats import Json
from .lab import Lab, Provider, Server
from .measure import one_at_a_time, typical
from .report import Figure, Table, at_least, at_most, ms, percent
from .text import Message

RECENT = {"policy": "token_budget", "max_tokens": 500}
RECALL = RECENT | {"recall": {"max_tokens": 1500}}
POLICIES = {"recall": RECALL, "recent": RECENT, "plain": RECENT | {"max_tokens": 2000}}


async def run(lab: Lab) -> AsyncIterator[Table]:
    provider = await lab.provider()
    routes = {name: provider.upstream() | {"memory": policy} for name, policy in POLICIES.items()}
    server = await lab.backscroll(routes)
    if path := lab.options.locomo:
        samples = json.loads(path.read_bytes())
        yield await evidence(server, provider, lab.size(samples, samples[:1]))
    else:
        print("Leaving out evidence recall, which needs --locomo FILE", file=sys.stderr)
    yield await cost(lab, server)


async def evidence(server: Server, provider: Provider, samples: list[Json]) -> Table:
    found: dict[str, list[list[bool]]] = {"plain": [], "recall": []}
    for sample in samples:
        said = utterances(sample["conversation"])
        chat = await load(server, list(said.values()))
        for question in sample["qa"]:
            # A few ids are malformed, and category 5 has no answers.
            ids = {f"D{place}" for place in re.findall(r"\d+:\d+", " ".join(question["evidence"]))}
            wanted = [words(said[each]["content"]) for each in ids & said.keys()]
            if question["category"] == 5 or not wanted:
                continue
            for chat.model, results in found.items():
                await chat.aside([{"role": "user", "content": question["question"]}])
                prompt = words(" ".join(message["content"] for message in await provider.get("/last")))
                results.append([utterance in prompt for utterance in wanted])

    table = Table(
        "Evidence recall on LoCoMo",
        ["Evidence in the prompt", "Newest 2,000 tokens", "Newest 500, and 1,500 recalled"],
        f"{len(found['plain'])} questions of categories 1 to 4, on {len(samples)} conversations. "
        "An utterance counts if the provider received all of it. This is not the accuracy of answers.",
    )
    for measure, share in {
        "Mean for a question": lambda results: mean(map(mean, results)),
        "Pooled over utterances": lambda results: sum(map(sum, results)) / sum(map(len, results)),
    }.items():
        table.add(measure, percent(share(found["plain"])), at_least(percent(share(found["recall"])), 85))
    return table


def utterances(conversation: Json) -> dict[str, Message]:
    """One speaker plays the user. Each utterance has its speaker's name, and its photo as a caption."""
    sessions = sorted(int(key[8:]) for key in conversation if re.fullmatch(r"session_\d+", key))
    lines = [line for number in sessions for line in conversation[f"session_{number}"]]
    return {
        line["dia_id"]: {
            "role": "user" if line["speaker"] == lines[0]["speaker"] else "assistant",
            "content": f"{line['speaker']}: {line['text']}"
            + (f" [shares {line['blip_caption']}]" if line.get("blip_caption") else ""),
        }
        for line in lines
    }


async def load(server: Server, messages: list[Message]) -> Chat:
    if messages[-1]["role"] == "user":  # Unanswered, it would become part of every question.
        messages = [*messages, {"role": "assistant", "content": "Bye."}]
    chat = await Chat(server, "plain").begin(messages)
    rewind = f"{server.url}/v1/conversations/{chat.id}/rewind"  # Drops the turn that carried them.
    async with server.session.post(rewind, json={"turns": 1}, raise_for_status=True):
        return chat


def words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text))


async def cost(lab: Lab, server: Server) -> Table:
    table = Table(
        "The time that recall adds to a turn", ["Index", "Without", "With", "Turns recalled", "Added"]
    )

    def add(case: str, plain: list[Answer], recalling: list[Answer], bound: float) -> None:
        recalled = Figure(mean(float(answer.headers["x-memory-recalled"]) for answer in recalling))
        before, after = typical(plain), typical(recalling)
        table.add(case, ms(before), ms(after), recalled, at_most(ms(after - before), bound))

    for turns, bound in (500, 2), (lab.size(20_000, 2000), 10):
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
