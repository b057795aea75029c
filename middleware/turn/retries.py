"""What to try when a provider refuses a prompt. History that we added must never block a conversation.

No list of phrases tells every "too long" from every other refusal, so we find out by trying. In order:

1. If the error mentions links, media, items or signatures, and the history has some: leave those out.
2. If the client's own messages need repairs that we had not made: make them.
3. If the error is about signed thinking, and the open turn has some: leave that out.
4. If size may be the cause: send less, in a few ever larger steps, down to no history at all.

An error that does not point at the request, such as a 429 or a 500, gets step 4 only once the conversation
has had nothing else for a while.

Only an attempt that succeeds teaches anything. A bad request fails them all, and changes nothing.
"""

import re
from collections.abc import Callable
from functools import partial
from math import inf

from msgspec.structs import replace

from ..errors import ApiError
from ..history.records import Stale, StaleKind
from ..messages import BLOCKS, ITEMS, is_link, media_of
from ..prompt import MemoryPrompt, PromptRules
from ..prompt.context_window import Space
from ..prompt.shorten import LEAST
from ..wire import blames_request, exceeds_window, is_too_long, may_be_too_long, stated_window, text_of_error
from .exchange import Exchange
from .lessons import Window, learn_to_repair, learn_window, record_failure, record_success, smallest
from .request import TurnRequest

_SHARES = (0.6, 0.25, 0.06, 0.0)  # Of the first refused prompt.
_TELLING_HISTORY = 1000  # Tokens. With fewer, a refusal says nothing of how much history is too much.
_SIGNATURE = re.compile("signature|thinking", re.IGNORECASE)
_STALE: dict[StaleKind, re.Pattern[str]] = {
    "items": re.compile(
        r"\bitem\b|encrypted|signature|server_tool_use|_tool_result|tool.reference|citation", re.IGNORECASE
    ),
    "links": re.compile(r"download|fetch|retriev|expired|invalid.image.url|file.*not found", re.IGNORECASE),
    "media": re.compile(r"image|media|\bfile|audio", re.IGNORECASE),
}


class Retries:
    """The refusals of one request."""

    def __init__(self, request: TurnRequest, exchange: Exchange) -> None:
        self._request = request
        self._exchange = exchange
        self._shares = iter(_SHARES)
        self._first_too_large: MemoryPrompt | None = None
        self._on_success: Callable[[], None] | None = None  # Records what the latest attempt would show.

    async def after(self, failure: ApiError, refused: MemoryPrompt) -> MemoryPrompt | None:
        """A prompt that may avoid the refusal of an upstream or of one of its fallbacks, if there is one."""
        self._on_success = None
        is_stuck = record_failure(self._exchange.log)
        for error in (failure, *failure.from_fallbacks):
            prompt = None
            if not is_too_long(error):
                prompt = _without_stale(error, refused, self._request.route.rules)
                prompt = prompt or await self._with_sent_repaired(error, refused)
                prompt = prompt or _without_signatures(error, refused)
            if not prompt and (is_stuck or may_be_too_long(error, self._request.body)):
                prompt = await self._smaller(error, refused, is_stuck)
            if prompt:
                return prompt
        return None

    def accepted(self) -> None:
        """Call once a reply has begun."""
        record_success(self._exchange.log)
        if self._on_success:
            self._on_success()

    async def _with_sent_repaired(self, error: ApiError, refused: MemoryPrompt) -> MemoryPrompt | None:
        if (
            refused.repairs_sent
            or error.status not in (400, 422)
            or blames_request(error, self._request.body)
        ):
            return None
        repaired = replace(refused, repairs_sent=True)
        how = self._request.body, self._request.api.outbound, self._request.route.rules
        if await repaired.encode(*how) == await refused.encode(*how):
            return None
        self._on_success = partial(learn_to_repair, self._exchange.log, error.model)
        return repaired

    async def _smaller(self, error: ApiError, refused: MemoryPrompt, is_stuck: bool) -> MemoryPrompt | None:
        is_certain = exceeds_window(error)
        is_first_step = self._first_too_large is None
        if is_certain and not is_first_step and _removable(refused) <= LEAST:
            return None
        if not is_certain and is_first_step and not is_stuck and refused.added <= LEAST:
            return None

        first = self._first_too_large = self._first_too_large or refused
        window = self._exchange.window
        if is_certain:
            window = replace(window, certain=smallest(window.certain, stated_window(error)))
        for share in self._shares:
            smaller = await self._exchange.prompt(window, _space(first, share, is_certain))
            if share == 0:
                smaller = smaller.without_added_history()
            if smaller.size < refused.size:
                self._on_success = partial(_learn_window, self._exchange, error, refused, window)
                return replace(smaller, stale=refused.stale, repairs_sent=refused.repairs_sent)
        return None


def _learn_window(exchange: Exchange, error: ApiError, refused: MemoryPrompt, window: Window) -> None:
    log = exchange.log
    size = refused.size + exchange.fixed_tokens
    stated = stated_window(error) if exceeds_window(error) else None
    is_telling = refused.tokens > max(refused.open.tokens, _TELLING_HISTORY)
    if stated and (stated <= size or not is_telling):
        learn_window(log, error.model, window, was_stated=True)
    elif is_telling and exceeds_window(error):  # If it named a larger window, it counts more than we do.
        learn_window(log, error.model, Window(size), was_stated=False)
    elif is_telling:
        learn_window(log, error.model, replace(window, guessed=size), was_stated=False)


def _removable(prompt: MemoryPrompt) -> int:
    has_results = any(message["role"] == "tool" for message in prompt.open.messages)
    return prompt.size if has_results else prompt.tokens


def _space(refused: MemoryPrompt, share: float, is_certain: bool) -> Space:
    """Unless the provider has said that size is the cause, only what we added gives way."""
    if is_certain:
        tokens = int(refused.size * share)
        return Space(tokens, tokens)
    own = refused.size - refused.added
    return Space(own + max(LEAST, int(refused.added * share)), inf)


def _without_signatures(error: ApiError, refused: MemoryPrompt) -> MemoryPrompt | None:
    """A signature holds only while all before it is unchanged, and we cannot see every change."""
    messages = refused.open.messages
    has_signatures = any(message.get("thinking_blocks") for message in messages[refused.pin.unsigned :])
    if error.status != 400 or not has_signatures or not _SIGNATURE.search(text_of_error(error)):
        return None
    return replace(refused, pin=replace(refused.pin, unsigned=len(messages)))


def _without_stale(error: ApiError, refused: MemoryPrompt, rules: PromptRules) -> MemoryPrompt | None:
    """Without an item that the provider has lost, an expired link, or media that this model cannot read."""
    if error.status not in (400, 404, 415, 422) or not refused.history:
        return None
    messages = [message for turn in refused.history for message in turn.messages]
    media = [part for message in messages for part in media_of(message)]
    has_items = any(ITEMS in message or BLOCKS in message for message in messages)
    is_present = {
        "items": has_items or not all(map(rules.reasoning.isdisjoint, messages)),
        "links": has_items or any(map(is_link, media)),
        "media": has_items or media,
    }

    below = refused.history[-1].number + 1
    known = refused.stale if refused.stale and refused.stale.model == error.model else None
    left_out = known.kinds if known else frozenset()
    text = text_of_error(error)
    for kind, pattern in _STALE.items():
        was_tried = known is not None and kind in left_out and known.below >= below
        if is_present[kind] and not was_tried and pattern.search(text):
            return replace(refused, stale=Stale(error.model, below, left_out | {kind}))
    return None
