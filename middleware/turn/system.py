"""Chooses a request's system prompt."""

from msgspec import Struct
from msgspec.structs import replace

from ..history.draft import Draft
from ..history.log import Log
from ..history.records import System
from ..messages import BLOCKS, Message, is_blank, storable
from ..messages.tokens import count_message
from ..reconcile import Reading, same_but_for_digits
from ..support import offload
from .planner import Planned
from .request import TurnRequest

_WORTH_SKIPPING = 100  # Tokens in a system prompt that is not stored again at every tick of its clock.


class SystemPrompt(Struct, frozen=True):
    """The system prompt that a request is given, and what the conversation should remember of it."""

    messages: list[Message]
    tokens: int
    to_store: System | None = None
    in_force: int | None = None  # The stored one that holds from now on, if that changes. 0 is none.

    @classmethod
    async def choose(
        cls, request: TurnRequest, sent: list[Message], log: Log, planned: Planned
    ) -> "SystemPrompt":
        """The request's own; else the last one sent, if it still applies; else the route's."""
        route, seq = request.route, log.state.system
        if sent:
            return await cls._of_request(request, sent, await log.note(seq, System) if seq else None)
        if planned.reading.holds_start or planned.reading.is_compacted:  # The client has all that it wants.
            seq = 0
        elif seq and (cut := planned.plan.supersede_from) and cut.record.parent == seq:
            seq = await _before_side_call(log, seq, planned.reading)
        if seq:
            stored = await log.note(seq, System)
            if stored.route in (route.name, "") or not route.system:
                return cls(list(filter(_says_something, stored.messages)), stored.tokens, in_force=seq)
        own = [{"role": "system", "content": route.system}] if route.system else []
        return cls(own, sum(map(count_message, own)), in_force=0)

    @classmethod
    async def _of_request(
        cls, request: TurnRequest, sent: list[Message], stored: System | None
    ) -> "SystemPrompt":
        note = System(request.route.name, list(map(storable, sent)), 0)
        if stored and stored.route == note.route and len(stored.messages) == len(sent):
            if stored.messages == note.messages:
                return cls(sent, stored.tokens)
            if stored.tokens > _WORTH_SKIPPING and all(map(same_but_for_digits, sent, stored.messages)):
                if stored.ticks:
                    return cls(sent, stored.tokens)
                note.ticks = 1
        tokens = await offload(request.is_heavy or len(sent) > 2, lambda: sum(map(count_message, sent)))
        return cls(sent, tokens, replace(note, tokens=tokens))

    def record(self, draft: Draft) -> None:
        if self.to_store:
            draft.note("system", self.to_store)
        elif self.in_force not in (None, draft.state.system):
            draft.set(system=self.in_force)


def _says_something(message: Message) -> bool:
    """One provider may take an empty message, and the next refuse it. Blocks may change settings."""
    return BLOCKS in message or not is_blank(message)


async def _before_side_call(log: Log, seq: int, reading: Reading) -> int:
    """The system prompt to go back to, if the latest came with a turn that a resend passes over."""
    (note,) = await log.read(seq, seq)
    if not reading.turns_held or reading.last_kept > seq or not note.record.parent:
        return seq
    (earlier,) = await log.read(note.record.parent, note.record.parent)
    return earlier.record.state.system
