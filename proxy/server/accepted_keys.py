"""The forwarded keys that a provider has accepted.

Under `auth.forward` we cannot tell a real key from a made-up one, but a provider can. Until one has answered
a request with it, a key gets nothing that is the operator's, such as a system prompt or the metrics.
"""

from contextlib import aclosing

from cachetools import LRUCache

from middleware.errors import ApiError
from middleware.history import walk
from middleware.memory import Memory
from middleware.messages import MODEL, Message
from middleware.stores import Key

MAX_KEYS = 100_000

_CONVERSATIONS_SEARCHED = 10
_TURNS_SEARCHED = 20


class AcceptedKeys:
    """Each key is known by its tenant. This outlives a change of config."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._tenants: LRUCache[str, bool] = LRUCache(MAX_KEYS)

    def __contains__(self, tenant: str) -> bool:
        return self._tenants.get(tenant, False)

    def add(self, tenant: str) -> None:
        self._tenants[tenant] = True

    async def look_up(self, tenant: str) -> bool:
        """Like `in`, but it also finds what another process saw: a provider's reply, in a recent turn."""
        if tenant in self:
            return True
        async with aclosing(walk(self._memory.store, tenant)) as conversations:
            for _ in range(_CONVERSATIONS_SEARCHED):
                if not (listed := await anext(conversations, None)):
                    break
                if await self._has_providers_reply(listed.key):
                    self.add(tenant)
                    return True
        return False

    async def _has_providers_reply(self, key: Key) -> bool:
        conversation = await self._memory.conversation(key)
        log = conversation.log.copy()
        await log.reach_back(_TURNS_SEARCHED)
        return any(_is_providers(message) for turn in log.turns for message in turn.messages)


def not_yet_accepted() -> ApiError:
    message = "No provider has accepted this key yet. First send a request to a model other than `echo`."
    return ApiError(403, message, "key_not_yet_accepted")


def _is_providers(message: Message) -> bool:
    """Only we write MODEL, so a reply that a client supplied has none."""
    model = message.get(MODEL, "").partition("#")[0]
    return model not in ("", "echo")
