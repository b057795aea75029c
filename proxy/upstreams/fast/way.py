"""The interface of a fast way."""

from collections.abc import Awaitable, Callable

from middleware.prompt import Prompt
from middleware.turn import TurnRequest
from middleware.wire import Translator

from ..endpoint import Endpoint
from ..http import Call


class NotKnown(Exception):
    """A way cannot be sure to do with this request what litellm would."""


Way = Callable[[Endpoint, TurnRequest, Prompt], Awaitable[tuple[Call, Translator | None]]]
"""Gives the call to make, and a translator if its reply needs one. Raises NotKnown."""
