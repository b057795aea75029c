"""Reads a request against its log: loads the turns that `reconcile/` needs, and spots a retry."""

from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from operator import countOf, itemgetter

from msgspec import Struct

from ..history.log import Log
from ..history.logs import MIN_TURNS
from ..history.lookup import branch_from
from ..history.records import Entry, Record, State, Turn, truncate
from ..messages import INTERRUPTED, MODEL, Message, is_blank
from ..reconcile import (
    Plan,
    Reading,
    Transcript,
    appended,
    common_start,
    entries_after,
    kept_erased,
    pair_turns,
    pair_whole,
    plan_for,
    read,
    read_plain,
    replaced_by,
    words_of,
)
from ..support import offload
from .request import TurnRequest
from .sent import SentMessages

_REACH = 1000  # How many turns further back than its own length a request is searched for.
_MANY_MESSAGES = 1000


class Planned(Struct, frozen=True):
    reading: Reading
    plan: Plan
    examples: list[Turn]  # The stored ones, if they were needed.


class Planner:
    """`length_at_arrival` is the log's. The request supersedes nothing that was committed after that."""

    def __init__(
        self, request: TurnRequest, sent: SentMessages, length_at_arrival: int, turns_wanted: int
    ) -> None:
        idempotency_key = request.headers.idempotency_key
        self.key_hash = blake2b(idempotency_key, digest_size=8).hexdigest() if idempotency_key else ""
        self.turns_wanted = turns_wanted  # How many the next such request will want loaded.
        self._request = request
        self._sent = sent.said
        self._is_heavy = request.is_heavy or len(sent.said) > _MANY_MESSAGES
        self._has_asides = bool(sent.asides)
        self._length_at_arrival = length_at_arrival
        self._examples: list[Turn] = []

    async def plan(self, log: Log, unconfirmed: str | None = None) -> Planned:
        """`unconfirmed` is the id of a write whose reply may not have reached the client."""
        await self._load(log)
        end = log.length
        restored: list[Message] = []
        if previous := self._request.api.previous(self._request.body):
            end, restored = await branch_from(log, previous)
        elif repeated := self._with_same_key(log):
            end = repeated.record.parent

        reading = await self._read(log, end, restored, may_supersede=not previous)
        plan = plan_for(reading, log.turns)
        if not plan.supersede_from and (unanswered := self._unanswered(log, reading, unconfirmed)):
            reading = await self._read(log, unanswered.record.parent, [])
            plan = plan_for(reading, log.turns)
        if plan.supersede_from and self._is_overtaken(log, plan.supersede_from, unconfirmed):
            spared = replaced_by(reading, log.turns)
            reading = await self._read(log, log.length, [], may_supersede=False)
            reading.to_store = kept_erased(reading.to_store, spared)
            plan = plan_for(reading, log.turns, may_edit=False)
        return Planned(reading, plan, self._examples)

    async def _load(self, log: Log) -> None:
        if len(self._sent) < 2:
            return await log.reach_back(2)
        policy = self._request.route.policy
        if policy.recall or policy.keep_resent or log.state.compacted:  # Any turn may reach the model.
            questions = countOf(map(itemgetter("role"), self._sent), "user")
            self.turns_wanted = max(self.turns_wanted, questions)
        await log.reach_back(max(MIN_TURNS, self.turns_wanted))

    async def _read(self, log: Log, end: int, restored: list[Message], may_supersede: bool = True) -> Reading:
        """The reading against the transcript as it was when record `end` ended it."""
        sent, mode = self._sent, self._request.headers.mode
        if end < log.length:
            await log.reach(lambda oldest: oldest.entries[0].seq > end)
        turns = truncate(log.turns, end)
        if restored or mode == "append":
            return appended(sent, turns, restored)
        if mode == "replace" and may_supersede:
            return await self._read_as_whole(log, end)
        if not sent:
            return appended(sent, turns)
        resends = self._request.headers.client_resends
        if not self._has_asides:
            loaded = Transcript(turns, log.state, client_resends=resends)
            if plain := await offload(self._is_heavy, partial(read_plain, sent, loaded)):
                log.turn_bytes += plain.growth  # The cache learns of it when the request ends.
                return plain

        self._examples = await self._example_turns(log, end)

        def compare() -> tuple[Reading, bool]:
            transcript = Transcript(
                truncate(log.turns, end), log.state, self._examples, is_exhaustive, resends
            )
            pairing = pair_turns(sent, transcript)
            return read(pairing, transcript, may_supersede), pairing.wants_older_turns

        is_exhaustive = log.complete
        reading, wants_older_turns = await self._work(compare)
        if wants_older_turns:
            self.turns_wanted = _REACH + len(sent) // 2
            await log.reach_back(self.turns_wanted)
            is_exhaustive = True
            reading, _ = await self._work(compare)
        return reading

    async def _read_as_whole(self, log: Log, end: int) -> Reading:
        await log.reach(lambda _: True)
        self.turns_wanted = len(self._sent)

        def compare() -> tuple[Reading, bool]:
            turns = truncate(log.turns, end)
            kept = truncate(turns, common_start(self._sent, turns))
            return read(
                pair_whole(self._sent, kept),
                Transcript(kept, State(erased=log.state.erased)),
                may_supersede=True,
            ), False

        reading, _ = await self._work(compare)
        return reading

    async def _work(self, compare: Callable[[], tuple[Reading, bool]]) -> tuple[Reading, bool]:
        return await offload(self._is_heavy, compare)

    async def _example_turns(self, log: Log, end: int) -> list[Turn]:
        """Where they are loaded, the log's own, which have any amendments."""
        if not log.state.given or log.state.given[1] > end:
            return []
        first = log.turns[0].number
        stored = await log.example_turns()
        return [log.turns[turn.number - first] if turn.number >= first else turn for turn in stored]

    def _with_same_key(self, log: Log) -> Entry | None:
        """Where the latest exchange begins, if this request repeats its Idempotency-Key."""
        if not (self.key_hash and log.turns and self._sent):
            return None
        latest = log.turns[-1].entries[-1]
        if latest.record.key != self.key_hash:
            return None
        # One key for a whole tool loop is not a retry: each of the loop's requests answers another call.
        *asked, _ = latest.record.messages
        if asked and asked[-1].get("tool_call_id") != self._sent[-1].get("tool_call_id"):
            return None
        if self._request.headers.mode != "append":
            return latest
        return next(entry for entry in entries_after(log.turns, 0) if entry.record.id == latest.record.id)

    def _unanswered(self, log: Log, reading: Reading, unconfirmed: str | None) -> Entry | None:
        """The latest exchange or turn, if the client never had its answer and now asks the same again."""
        if not log.turns:
            return None
        entries = log.turns[-1].entries
        record = entries[-1].record
        reply = record.messages[-1]
        was_empty = MODEL in reply and is_blank(reply)
        if not (was_empty or self._was_missed(record, unconfirmed)):
            return None
        question = words_of([message for message in reading.to_store if message["role"] != "assistant"])
        for entry in entries[-1], entries[0]:
            asked = entry.record.messages[:-1]
            if asked and words_of(asked) == question:
                return entry
        return None

    def _is_overtaken(self, log: Log, supersede_from: Entry, unconfirmed: str | None) -> bool:
        """Whether we would supersede an answer that came after we arrived, and to another request."""
        for entry in entries_after(log.turns, max(self._length_at_arrival, supersede_from.seq - 1)):
            record = entry.record
            has_our_key = bool(self.key_hash) and record.key == self.key_hash
            if not (has_our_key or self._was_missed(record, unconfirmed)):
                return True
        return False

    def _was_missed(self, record: Record, unconfirmed: str | None) -> bool:
        """Whether the client did not get all of a stored reply."""
        timed_out = record.late and self._request.headers.is_sdk_retry
        return timed_out or record.id == unconfirmed or INTERRUPTED in record.messages[-1]
