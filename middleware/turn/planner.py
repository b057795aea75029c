"""Decides what a request adds to a conversation and what it supersedes, loading the turns that this takes."""

from hashlib import blake2b

from msgspec.structs import replace

from ..call import Call
from ..history.log import Log
from ..history.logs import MIN_TURNS
from ..history.lookup import branch_from
from ..history.records import Entry, Turn, truncate
from ..messages import INTERRUPTED, Message, is_blank
from ..reconcile import Plan, reconcile, replace_all
from ..reconcile.shape import words_of
from ..work import offload

_REACH = 1000  # How many turns further back than its own length a request is searched for.


class Planner:
    """`horizon` is the log's length when the request arrived. It supersedes nothing committed later."""

    def __init__(self, call: Call, sent: list[Message], horizon: int, reached: int) -> None:
        self.key = blake2b(call.idempotency_key, digest_size=8).hexdigest() if call.idempotency_key else ""
        self.reached = reached  # How many turns the next such request will want loaded.
        self._call = call
        self._sent = sent
        self._horizon = horizon

    async def plan(self, log: Log, doubtful: str | None) -> Plan:
        """`doubtful` is the id of a write that the client was told had failed."""
        await log.reach_back(2 if len(self._sent) < 2 else MIN_TURNS)
        end = log.length
        restored: list[Message] = []
        if previous := self._call.dialect.previous(self._call.body):
            end, restored = await branch_from(log, previous)
        elif repeated := self._same_key(log):
            end = repeated.record.parent

        plan = await self._match(log, end, restored + self._sent)
        if not plan.cut:
            cut = next((e for turn in _after(log, end) for e in turn.entries if e.seq > end), None)
            plan = replace(
                plan, cut=cut or _unanswered(log, plan, doubtful), repeated=max(plan.repeated, len(restored))
            )
        if plan.cut and self._overtaken(log, plan.cut):
            if self._call.mode == "replace":
                plan = reconcile(self._sent, log.turns, [], exhaustive=True)
            return Plan(plan.new, examples=plan.examples, anchored=True)
        return plan

    async def _match(self, log: Log, end: int, sent: list[Message]) -> Plan:
        mode, heavy = self._call.mode, self._call.heavy
        if mode == "append":
            return Plan(sent, anchored=True)
        if mode == "replace":
            await log.reach(lambda _: True)
            self.reached = len(sent)
            return await offload(heavy, lambda: replace_all(sent, truncate(log.turns, end)))
        given = await log.given() if len(sent) > 1 else []

        def attempt(exhaustive: bool) -> Plan:
            return reconcile(sent, truncate(log.turns, end), given, exhaustive)

        plan = await offload(heavy, lambda: attempt(log.complete))
        if plan.doubtful:
            self.reached = _REACH + len(sent) // 2
            await log.reach_back(self.reached)
            plan = await offload(heavy or len(sent) > 200, lambda: attempt(True))
        return plan

    def _same_key(self, log: Log) -> Entry | None:
        """Where the latest exchange begins, if this request repeats its Idempotency-Key."""
        if not (self.key and log.turns and self._sent):
            return None
        latest = log.turns[-1].entries[-1]
        # One key for a whole tool loop is not a retry: the loop's requests end differently.
        ends = [(m["role"], m.get("tool_call_id")) for m in (*latest.record.messages[-2:-1], self._sent[-1])]
        if latest.record.key != self.key or ends[0] != ends[-1]:
            return None
        if self._call.mode == "append":
            return next(e for turn in log.turns for e in turn.entries if e.record.id == latest.record.id)
        return latest

    def _overtaken(self, log: Log, cut: Entry) -> bool:
        return any(
            entry.seq >= cut.seq
            and INTERRUPTED not in entry.record.messages[-1]
            and not (self.key and entry.record.key == self.key)
            for turn in _after(log, self._horizon)
            for entry in turn.entries
            if entry.seq > self._horizon
        )


def _after(log: Log, seq: int) -> list[Turn]:
    """The turns that have a record after this one."""
    count = next((count for count, turn in enumerate(reversed(log.turns)) if turn.seq <= seq), len(log.turns))
    return log.turns[len(log.turns) - count :]


def _unanswered(log: Log, plan: Plan, doubtful: str | None) -> Entry | None:
    """The latest exchange, if the client never had its answer and now asks the same again."""
    if not log.turns:
        return None
    latest = log.turns[-1].entries[-1]
    *asked, reply = latest.record.messages
    lost = (
        INTERRUPTED in reply
        or latest.record.id == doubtful
        or (reply["role"] == "assistant" and is_blank(reply))
    )
    return latest if lost and asked and words_of(asked) == words_of(plan.messages) else None
