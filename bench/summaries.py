"""How many of 20 planted facts are still in the summary after three rounds of folding, with a real model."""

import argparse
import asyncio
import re
import sys
from pathlib import Path
from random import Random
from typing import NamedTuple

import uvloop
import yaml

from . import text
from .chat import Chat
from .formats import Json
from .lab import Failure, Lab, Server
from .report import Figure, Table
from .text import Message

CHATS = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())
ROUNDS = 3
POLICY = {"policy": "summary", "turns": 2, "summarizer": "summarizer"}  # Folds all but the newest turn.

_STATEMENT_END = re.compile(r"\n|(?<!Dr|Mr|Ms)(?<!Mrs)[.!?]\s")


class Fact(NamedTuple):
    said: str
    subject: str
    value: str | int

    def is_in(self, summary: str) -> bool:
        """Whether one sentence or line has both its subject and its value."""
        patterns = [rf"\b(?:{pattern})" for pattern in (self.subject, self.value)]
        statements = _STATEMENT_END.split(summary)
        return any(all(re.search(each, line, re.IGNORECASE) for each in patterns) for line in statements)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.summaries", description=__doc__)
    add = parser.add_argument
    add("base_url", nargs="?", help="an OpenAI-compatible server that needs no key (default: the mock)")
    add("--model", default="local", help="the model's name there")
    add("--context-window", type=int, default=4096)
    add("--facts", choices=CHATS["facts"], default="held-out")
    add("--chats", type=int, default=3, help="each has the facts in another order")
    add("--show", action="store_true", help="print each summary")
    return parser.parse_args()


def planted(facts: list[Fact], chance: Random) -> list[list[Message]]:
    """The turns of a chat, in which each fact comes in passing, before a question about something else."""
    talk = chance.sample(CHATS["talk"], len(CHATS["talk"]))
    remarks = [fact.said for fact in facts] + [""] * (len(talk) - len(facts))
    chance.shuffle(remarks)
    return [
        text.turn(f"{remark} {question}".strip(), answer)
        for remark, (question, answer) in zip(remarks, talk, strict=True)
    ]


async def fold(chat: Chat, turns: list[list[Message]], through_turn: int) -> Json:
    """Adds turns to a conversation, and returns the summary, as a prompt has it, once it covers them."""
    path = f"/v1/conversations/{chat.id}"
    messages = [message for turn in turns for message in turn]
    await chat.send(chat.body([*messages, chat.question()]), "append")
    while True:
        context = await chat.server.get(f"{path}/context", route="main")
        summary: Json = context["summary"]
        if summary and summary["through_turn"] == through_turn:
            break
        if error := context["summary_status"]["error"]:
            raise Failure(f"The summary failed: {error['message']}")
        await asyncio.sleep(0.5)
    rewind = f"{chat.server.url}{path}/rewind"  # Drops the turn that carried them.
    async with chat.server.session.post(rewind, json={"turns": 1}, raise_for_status=True):
        quoted = next(each["content"] for each in context["messages"] if "<summary>" in each["content"])
        return summary | {"text": quoted}


async def measure(server: Server, facts: list[Fact], seed: int, show: bool) -> list[Figure | str]:
    """The facts that are kept after each round, and the size of the last summary."""
    chat, turns = Chat(server), planted(facts, Random(seed))
    size = len(turns) // ROUNDS
    cells: list[Figure | str] = []
    for end in range(size, len(turns) + 1, size):
        summary = await fold(chat, turns[end - size : end], end)
        told = [fact for fact in facts if any(fact.said in turn[0]["content"] for turn in turns[:end])]
        cells.append(f"{sum(fact.is_in(summary['text']) for fact in told)} of {len(told)}")
        if show:
            print(f"Chat {seed + 1}, {cells[-1]}:\n{summary['text']}\n", file=sys.stderr, flush=True)
    return [*cells, Figure(summary["tokens"])]


async def main(options: argparse.Namespace) -> None:
    facts = [Fact(*fields) for fields in CHATS["facts"][options.facts]]
    columns = ["Chat", *(f"After round {n + 1}" for n in range(ROUNDS)), "Tokens injected"]
    table = Table(f"Facts in the summary ({options.facts} set)", columns)
    async with Lab(options) as lab:
        mock = await lab.provider()
        summarizer = {
            "model": f"openai/{options.model}",
            "api_base": options.base_url or mock.base(),
            "context_window": options.context_window,
            "timeout": "1h",
        }
        server = await lab.backscroll(
            {"main": mock.upstream() | {"memory": POLICY}, "summarizer": summarizer}
        )
        chats = [measure(server, facts, seed, options.show) for seed in range(options.chats)]
        for number, row in enumerate(await asyncio.gather(*chats), 1):
            table.add(str(number), *row)
    print(table)


if __name__ == "__main__":
    try:
        uvloop.run(main(parse()))
    except Failure as failure:
        sys.exit(f"bench: {failure}")
