"""The quick way, for the two usual requests: one new question, alone or after a plain copy of the stored end.

A plain turn is a question and an answer of nothing but text. The client's copy of one is just what we would
splice in, so nothing has to be paired or collated, and the stored turn's encoding serves.
"""

from msgspec.structs import replace

from ..history.records import Turn
from ..messages import MODEL, REWORDED, Message, spoken_text
from .pairing import PREAMBLE_TURNS
from .reading import Reading, appended
from .transcript import Transcript

_NOT_SENT = (MODEL, REWORDED)
_WORDS = ("role", "content")


def read_plain(sent: list[Message], transcript: Transcript) -> Reading | None:
    """The reading of such a request, or None for any other."""
    turns = transcript.turns
    if not turns or sent[-1]["role"] != "user" or turns[-1].messages[-1]["role"] != "assistant":
        return None
    if len(sent) == 1:
        return None if transcript.client_resends else _after([], sent[-1], turns)
    resent, odd_message = divmod(len(sent) - 1, 2)
    if odd_message or sent[1]["role"] != "assistant" or _needs_closer_look(resent, transcript):
        return None
    copies = [turn.plain or _plain_copy(turn) for turn in turns[-resent:]]
    ours = [message for copy in copies for message in copy.messages]
    if len(ours) != 2 * len(copies) or ours != sent[-1 - len(ours) : -1]:
        return None
    reading = _after(copies, sent[-1], turns)
    reading.turns_held = resent + 1
    reading.holds_start = resent == turns[-1].number
    return reading


def _after(copies: list[Turn], question: Message, turns: list[Turn]) -> Reading:
    reading = appended([question], turns)
    reading.plain = copies
    return reading


def _needs_closer_look(resent: int, transcript: Transcript) -> bool:
    """Whether the request may have a preamble, continue a compaction, or settle attempts at a question."""
    turns, state = transcript.turns, transcript.state
    first = turns[-1].number - resent + 1
    if first < 1 or state.compacted or transcript.client_resends:
        return True
    is_loaded = resent <= len(turns)
    if state.given and (not is_loaded or turns[-resent].seq <= state.given[1]):
        return first > 1 or state.given[1] - state.given[0] < PREAMBLE_TURNS
    return is_loaded and first > 1 and turns[0].number == 1 and not turns[-resent].entries[0].record.held


def _plain_copy(turn: Turn) -> Turn:
    """The turn as a client resends it. It has no messages if the turn is not plain."""
    is_plain = len(turn.messages) == 2 and all(map(_is_plain, turn.messages))
    messages = [
        {"role": message["role"], "content": message["content"]} for message in turn.messages if is_plain
    ]
    as_sent = replace(turn, messages=messages)
    turn.plain = replace(as_sent, as_sent=as_sent)
    return turn.plain


def _is_plain(message: Message) -> bool:
    content = message.get("content")
    if not isinstance(content, str) or not content.strip() or spoken_text(message) != content:
        return False
    return not any(value for key, value in message.items() if key not in _WORDS and key not in _NOT_SENT)
