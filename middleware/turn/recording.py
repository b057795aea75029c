"""Lays out the records of one exchange: its messages, and what later requests need to know of it."""

from msgspec import Struct
from msgspec.structs import replace

from ..history.draft import Draft
from ..history.log import Log
from ..history.records import Amendment, Pin, Receipt, Stale
from ..messages import ERASED, Message, text_of
from ..messages.tokens import TokenCounter
from ..reconcile import MAX_EXAMPLES, MAX_FINGERPRINTS, Reading
from ..support import HEAVY_TEXT, offload
from .planner import Planned
from .system import SystemPrompt

MANY_MESSAGES = 200  # To count on the event loop.


class Remarks(Struct):
    """What is stored with an exchange, beside its messages."""

    system: SystemPrompt
    metadata: dict[str, str]
    key_hash: str
    is_late: bool
    stale: Stale | None = None
    pin: Pin | None = None
    receipt: Receipt | None = None


async def draft_exchange(
    log: Log, planned: Planned, reply: Message, remarks: Remarks, count: TokenCounter, is_heavy: bool
) -> Draft:
    reading, plan = planned.reading, planned.plan
    draft = await Draft.begin(log, plan.supersede_from)
    messages = plan.with_reply(reply)
    remarks.system.record(draft)
    if remarks.metadata and not draft.state.metadata:
        draft.note("metadata", remarks.metadata)
    if remarks.stale:
        draft.set(stale=remarks.stale)
    _remember_habits(draft, reading)

    def add_messages() -> None:
        for entry, amended in plan.amendments:
            growth = sum(map(count, amended)) - entry.record.tokens
            draft.amend(Amendment(entry.seq, amended, growth))
        draft.add(messages, count)

    has_much = len(messages) + len(plan.amendments) > MANY_MESSAGES or len(text_of(reply)) > HEAVY_TEXT
    draft.is_heavy = is_heavy or has_much
    await offload(draft.is_heavy, add_messages)
    last = draft.entries[-1].record
    last.key, last.late, last.pin = remarks.key_hash, remarks.is_late, remarks.pin
    last.receipt = remarks.receipt
    _describe_request(draft, reading)
    return draft


async def draft_new_reply(log: Log, write_id: str, reply: Message) -> Draft | None:
    """Replaces the reply of a write, if that is still the latest and has not been erased."""
    await log.reach_back(2)
    latest = log.turns[-1].entries[-1] if log.turns else None
    if latest is None or latest.record.id != write_id or ERASED in latest.record.messages[-1]:
        return None
    old = latest.record
    draft = await Draft.begin(log, latest)
    new = draft.add([*old.messages[:-1], reply]).entries[-1].record
    new.key, new.late, new.pin, new.held = old.key, old.late, old.pin, old.held
    new.receipt = old.receipt
    return draft


def _remember_habits(draft: Draft, reading: Reading) -> None:
    """Store what a request shows of its client: which reminders it moves, and if it still compacts."""
    if reading.moved_notes:
        fingerprints = dict.fromkeys([*draft.state.passing, *reading.moved_notes])
        draft.set(passing=tuple(fingerprints)[-MAX_FINGERPRINTS:])
    if draft.state.compacted and reading.turns_held and not reading.is_compacted:
        draft.set(compacted=0)


def _describe_request(draft: Draft, reading: Reading) -> None:
    """Note in a finished draft what the next request will be compared with."""
    said = [entry for entry in draft.entries if entry.record.messages]
    for entry in said:
        entry.record.held = reading.turns_held
    last = said[-1].record
    if reading.newly_compacted or (reading.is_compacted and not last.state.compacted):
        last.state = replace(last.state, compacted=last.turn)
    if reading.is_anchored:
        return
    # Turns that came unannounced before the open one may come again, as the client's fixed examples.
    given = [entry for entry in said if entry.record.turn < last.turn]
    if given and last.turn - given[0].record.turn <= MAX_EXAMPLES:
        last.state = replace(last.state, given=(given[0].seq, given[-1].seq))
