"""Turns as bytes. Each turn of history is encoded once, and its bytes are spliced into every later prompt."""

from functools import lru_cache

from msgspec.structs import replace

from ..history.records import Stale, Turn
from ..messages import SENT, Message
from ..support import dumps_elements
from ..wire import Outbound
from .repair import repair
from .replies import Form

_LATEST_KEY = "encoding"


def encode_turn(turn: Turn, format: Outbound, form: Form) -> bytes:
    """A turn's messages, without the brackets of a list."""
    return encode_messages(repair(turn.messages, form), format, form)


def encode_messages(repaired: list[Message], format: Outbound, form: Form) -> bytes:
    return dumps_elements(format.write(rewritten(repaired, form)))


def encode_history(turns: list[Turn], format: Outbound, form: Form, stale: Stale | None) -> list[bytes]:
    """The same for each of some turns that later prompts will have too."""
    if not stale or stale.model != form.rules.model:
        key = _encoding_key(format, form)
        return [turn.derived.get(key) or _encode_and_keep(turn, format, form, key) for turn in turns]
    without_stale = replace(form, repairs_sent=True, without=stale.kinds)
    pieces = []
    for turn in turns:
        pieces += encode_history([turn], format, without_stale if turn.number < stale.below else form, None)
    return pieces


def rewritten(messages: list[Message], form: Form) -> list[Message]:
    if form.rewrite is None:
        return messages
    return [each for message in messages for each in form.rewrite(message)]


def count_sent(turns: list[Turn]) -> int:
    """How many turns, from the first, are all the client's."""
    for position, turn in enumerate(turns):
        for message in turn.messages:
            if SENT not in message:
                return position
    return len(turns)


@lru_cache(1024)
def _encoding_key(format: Outbound, form: Form) -> object:
    """One object for each way of encoding, since looking that up is quicker than comparing forms."""
    return object()


def _encode_and_keep(turn: Turn, format: Outbound, form: Form, key: object) -> bytes:
    """A turn keeps only its latest encoding."""
    encoded = encode_turn(turn, format, form)
    turn.derived.pop(turn.derived.get(_LATEST_KEY), None)
    turn.derived[_LATEST_KEY], turn.derived[key] = key, encoded
    return encoded
