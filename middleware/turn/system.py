"""System messages: the prompt that goes first, and asides that stay in the open turn and are not history."""

from functools import lru_cache
from typing import NamedTuple

from ..call import Profile
from ..history.draft import Draft
from ..history.log import Log
from ..history.records import System
from ..messages import SYSTEM_ROLES, Message
from ..messages.tokens import count, count_message
from ..prompt.prompt import Prompt
from ..support.work import offload

_count_once = lru_cache(64)(count)


class Parts(NamedTuple):
    system: list[Message]
    conversation: list[Message]
    asides: list[tuple[int, Message]]  # Each with the number of conversation messages that follow it.


def separate(messages: list[Message]) -> Parts:
    conversation = [message for message in messages if message["role"] not in SYSTEM_ROLES]
    parts = Parts([], conversation, [])
    unplaced = len(messages) - len(conversation)
    following = len(conversation)
    for message in messages:
        if not unplaced:
            break
        if message["role"] not in SYSTEM_ROLES:
            following -= 1
            continue
        unplaced -= 1
        if following == len(conversation):
            parts.system.append(message)
        else:
            parts.asides.append((following, message))
    return parts


class SystemPrompt(NamedTuple):
    """The request's own; else the last one sent, unless we have since moved to a route that has one."""

    note: System
    is_routes: bool = False
    is_new: bool = False

    @classmethod
    async def choose(cls, sent: list[Message], log: Log, profile: Profile, heavy: bool) -> "SystemPrompt":
        stored = await log.note(log.state.system, System) if log.state.system else None
        if sent and not (stored and stored.messages == sent and stored.route == profile.name):
            tokens = await offload(heavy or len(sent) > 2, lambda: sum(map(count_message, sent)))
            return cls(System(profile.name, sent, tokens), is_new=True)
        if stored and (stored.route in (profile.name, "") or not profile.system):
            return cls(stored)
        own = [{"role": "system", "content": profile.system}] if profile.system else []
        return cls(System(profile.name, own, _count_once(profile.system or "")), is_routes=True)

    def record(self, draft: Draft) -> None:
        if self.is_new:
            draft.note("system", self.note)
        elif self.is_routes and draft.state.system:
            draft.set(system=0)


def place_asides(prompt: Prompt, asides: list[tuple[int, Message]]) -> None:
    """A tool loop keeps the asides of its earlier requests, unless this one has its own."""
    length = len(prompt.open)
    if placed := [(length - following, message) for following, message in asides if following <= length]:
        prompt.pin.asides = placed
    if prompt.pin.asides:
        first_fresh, prompt.open = length - prompt.fresh, list(prompt.open)
        for position, message in reversed(prompt.pin.asides):
            prompt.open.insert(position, message)
            prompt.fresh += position >= first_fresh
