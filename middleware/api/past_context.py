"""Shows what the model was given for a past reply.

The reply's `Receipt` holds only numbers. Records outlive a rewind or an edit, so the transcript is read as it
was at that reply, and the numbers mean what they meant then. What has been erased is not there to be read.
"""

from bisect import bisect_left
from collections.abc import Sequence

from ..errors import ApiError
from ..history import Entry, Log, Receipt, Summary
from ..history.conversation import listed_messages
from ..history.lookup import seq_in
from ..history.records import Turn
from ..messages import public
from ..support import Json
from .context import EARLIER_TURNS
from .request import Request


async def show(request: Request) -> Json:
    log = (await request.conversation()).log
    entry = await _entry_of_reply(log, request.ids[1])
    receipt, turn = entry.record.receipt, entry.record.turn
    known = {"object": "message.context", "turn": turn, "recorded": receipt is not None}
    if receipt is None:
        return known

    added = receipt.additions
    past = await log.as_of(entry.seq if added.end is None else added.end)
    first = receipt.turns[-1][0] if receipt.turns else turn
    oldest_shown = min([first - EARLIER_TURNS, *(start for start, _ in receipt.turns)])
    await past.reach(lambda oldest: oldest.number > oldest_shown)
    sent = [each for each in past.turns if _was_sent(each.number, receipt)]
    left_out = [
        each
        for each in past.turns
        if first - EARLIER_TURNS <= each.number < turn and not _was_sent(each.number, receipt)
    ]
    shortened = {sent[-1].number: added.shortened_to} if sent and added.shortened_to else {}
    quotes = await request.memory.quotations(past, added.quotes)
    return known | {
        "route": receipt.route,
        "memory": {
            "policy": receipt.policy_name,
            "turns": receipt.max_turns or None,
            "max_tokens": receipt.max_tokens or None,
        },
        "room": receipt.room,
        "tokens": receipt.tokens,
        "had_note": added.has_note,
        "turns": _sizes(sent, shortened),
        "earlier_turns": _sizes(left_out, {}),
        "shortened": list(shortened),
        "messages": [public(message) for each in sent for message in each.messages],
        "summary": await _summary(past, added.summary),
        "recalled": sorted({quote.turn for quote in added.quotes if not quote.source}),
        "quotes": [quotation._asdict() for quotation in quotes],
        "changed_from": await _first_superseded(past, await log.live()),
    }


async def _entry_of_reply(log: Log, message_id: str) -> Entry:
    seq = seq_in(message_id)
    if 1 <= seq <= log.length:
        async for entry, is_live in log.transcript(seq, seq):
            for row in listed_messages(entry, is_live):
                if row["id"] == message_id and row["role"] == "assistant":
                    return entry
    raise ApiError(404, f"This conversation has no reply with id {message_id[:100]!r}.", "not_found")


def _was_sent(number: int, receipt: Receipt) -> bool:
    return any(first <= number <= last for first, last in receipt.turns)


def _sizes(turns: list[Turn], shortened: dict[int, int]) -> list[Json]:
    return [{"turn": turn.number, "tokens": shortened.get(turn.number, turn.tokens)} for turn in turns]


async def _summary(log: Log, seq: int) -> Json | None:
    if not seq:
        return None
    summary = await log.note(seq, Summary)
    return {"text": summary.text or None, "through_turn": summary.turn}


async def _first_superseded(past: Log, live: Sequence[int]) -> int | None:
    """The first turn of an earlier transcript that is not one of today's."""

    def is_superseded(turn: Turn) -> bool:
        return live[bisect_left(live, turn.seq)] != turn.seq

    await past.reach(is_superseded)
    return next((turn.number for turn in past.turns if is_superseded(turn)), None)
