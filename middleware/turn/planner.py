"""Decides what a request adds to a conversation and what it supersedes, loading the turns that this takes."""

from bisect import bisect_right
from collections.abc import Iterator
from hashlib import blake2b
from itertools import dropwhile, takewhile
from operator import attrgetter

from ..call import Call
from ..history.log import Log
from ..history.logs import MIN_TURNS
from ..history.lookup import branch_from
from ..history.records import Entry, truncate
from ..messages import INTERRUPTED, MODEL, Message, is_blank
from ..reconcile import Plan, obvious, reconcile, replace_all
from ..reconcile.shape import words_of
from ..support.work import offload

_REACH = 1000  # How many turns further back than its own length a request is searched for.


class Planner:
    """`horizon` is the log's length when the request arrived. It supersedes nothing committed later."""

    def __init__(self, call: Call, sent: list[Message], horizon: int, reached: int) -> None:
        self.key = blake2b(call.idempotency_key, digest_size=8).hexdigest() if call.idempotency_key else ""
        self.reached = reached  # How many turns the next such request will want loaded.
        self._call = call
        self._sent = sent
        self._horizon = horizon

    async def plan(self, log: Log, unconfirmed: str | None) -> Plan:
        """`unconfirmed` is the id of a write that the client was told had failed."""
        sent = self._sent
        if self._call.profile.policy.recall:  # Any turn may be quoted, so any rewording matters.
            self.reached = max(self.reached, len(sent) // 2)
        await log.reach_back(2 if len(sent) < 2 else max(MIN_TURNS, self.reached))
        end = log.length
        restored: list[Message] = []
        if previous := self._call.dialect.previous(self._call.body):
            end, restored = await branch_from(log, previous)
        elif self.key and (repeated := self._same_key(log)):
            end = repeated.record.parent

        plan = (
            Plan(restored + sent, repeated=len(restored), anchored=True)
            if restored
            else await self._match(log, end)
        )
        if not plan.cut:
            plan.cut = next(_since(log, end), None) or _unanswered(log, plan, unconfirmed)
        return self._append_only(log, plan) if plan.cut and self._overtaken(log, plan.cut) else plan

    async def _match(self, log: Log, end: int) -> Plan:
        sent, mode = self._sent, self._call.mode
        heavy = self._call.heavy or len(sent) > 200
        if mode == "append":
            return Plan(sent, anchored=True)
        if mode == "replace":
            await log.reach(lambda _: True)
            self.reached = len(sent)
            return await offload(heavy, lambda: replace_all(sent, truncate(log.turns, end)))
        if plan := obvious(sent, truncate(log.turns, end)):
            return plan
        given = await log.given()
        plan = await offload(heavy, lambda: reconcile(sent, truncate(log.turns, end), given, log.complete))
        if plan.look_further:
            self.reached = _REACH + len(sent) // 2
            await log.reach_back(self.reached)
            plan = await offload(heavy, lambda: reconcile(sent, truncate(log.turns, end), given, True))
        return plan

    def _same_key(self, log: Log) -> Entry | None:
        """Where the latest exchange begins, if this request repeats its Idempotency-Key."""
        if not (log.turns and self._sent) or (latest := log.turns[-1].entries[-1]).record.key != self.key:
            return None
        # One key for a whole tool loop is not a retry: each of the loop's requests answers another call.
        *asked, _ = latest.record.messages
        if asked and asked[-1].get("tool_call_id") != self._sent[-1].get("tool_call_id"):
            return None
        if self._call.mode == "append":
            return next(e for turn in log.turns for e in turn.entries if e.record.id == latest.record.id)
        return latest

    def _overtaken(self, log: Log, cut: Entry) -> bool:
        """Whether the cut would take an answer that came after we arrived, and not to an attempt of ours."""
        records = (entry.record for entry in _since(log, max(self._horizon, cut.seq - 1)))
        return any(
            INTERRUPTED not in r.messages[-1] and not (self.key and r.key == self.key) for r in records
        )

    def _append_only(self, log: Log, plan: Plan) -> Plan:
        if self._call.mode == "replace":
            plan = obvious(self._sent, log.turns) or reconcile(self._sent, log.turns, [], exhaustive=True)
        new = list(dropwhile(lambda message: MODEL in message, plan.new))
        # If the other request has stored our last messages, they are still what we were asked to answer.
        asked = takewhile(lambda message: message["role"] != "assistant", reversed(self._sent))
        return Plan(new or list(asked)[::-1], examples=plan.examples, anchored=True)


def _since(log: Log, seq: int) -> Iterator[Entry]:
    """The live entries after this one."""
    start = bisect_right(log.turns, seq, key=attrgetter("seq"))
    return (entry for turn in log.turns[start:] for entry in turn.entries if entry.seq > seq)


def _unanswered(log: Log, plan: Plan, unconfirmed: str | None) -> Entry | None:
    """The latest exchange or turn, if the client never had its answer and now asks the same again."""
    if not log.turns:
        return None
    entries = log.turns[-1].entries
    reply = entries[-1].record.messages[-1]
    if INTERRUPTED in reply or entries[-1].record.id == unconfirmed or (MODEL in reply and is_blank(reply)):
        for entry in entries[-1], entries[0]:
            if (asked := entry.record.messages[:-1]) and words_of(asked) == words_of(plan.messages):
                return entry
    return None
