"""Reads again what recall quoted for a past reply. It needs no index, as the quotes say where to look."""

from collections.abc import Sequence
from contextlib import aclosing, suppress
from itertools import groupby
from typing import NamedTuple

from ..history import Deleted, Log, walk
from ..history.logs import Logs
from ..history.records import Quote
from .utterances import GAP, Utterance, utterances_of


class Quotation(NamedTuple):
    """What was quoted of one message. What has been erased since is None."""

    conversation: str | None
    turn: int
    role: str | None = None
    text: str | None = None


async def read_quotations(logs: Logs, past: Log, quotes: Sequence[Quote]) -> list[Quotation]:
    """`past` is the conversation as it was at that reply."""
    others = await _by_generation(logs, past, {quote.source for quote in quotes if quote.source})
    quotations = []
    for _, group in groupby(quotes, lambda quote: (quote.source, quote.turn, quote.position)):
        parts = list(group)
        first = parts[0]
        quotation = Quotation(None, first.turn)
        if not first.source:
            quotation = await _quotation(past, parts)
        elif other := others.get(first.source):
            with suppress(Deleted):
                quotation = await _quotation(await other.as_of(first.version), parts)
        quotations.append(quotation)
    return quotations


async def _by_generation(logs: Logs, own: Log, generations: set[int]) -> dict[int, Log]:
    """Only the conversations of the same owner are looked through."""
    found: dict[int, Log] = {}
    if not (generations and own.head and own.head.user):
        return found
    async with aclosing(walk(logs.store, own.key.tenant, own.head.user)) as conversations:
        async for key, head in conversations:
            if head.generation in generations:
                found[head.generation] = Log(logs.store, key, head)
            if len(found) == len(generations):
                break
    return found


async def _quotation(log: Log, parts: list[Quote]) -> Quotation:
    turn = parts[0].turn
    said = await _utterance(log, turn, parts[0].position)
    if said is None:
        return Quotation(log.key.id, turn)
    text = GAP.join(said.text[part.start : part.end].strip() for part in parts)
    return Quotation(log.key.id, turn, said.role, text)


async def _utterance(log: Log, number: int, position: int) -> Utterance | None:
    await log.reach(lambda oldest: oldest.number > number)
    turns = [turn for turn in log.turns if turn.number == number]
    return next((said for turn in turns for said in utterances_of(turn) if said.position == position), None)
