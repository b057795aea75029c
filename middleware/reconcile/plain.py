"""The quick way, for the two usual requests: one new question, alone or after a plain copy of the stored end.

A plain turn is a question and an answer of nothing but text. Nothing in the client's copy of one has to be
paired or collated. A copy is checked once and kept with the turn, so the next request is only compared with
it. If it is bare words, it is just what we would splice in, and the stored turn's encoding serves.
"""

from msgspec.structs import replace

from ..history.records import PlainCopy, Turn
from ..messages import ITEMS, MODEL, RESPONSE, REWORDED, SENT, WIRE, Message, spoken_text
from .collate import size_of_copy
from .pairing import PREAMBLE_TURNS
from .reading import Reading, appended
from .transcript import Transcript

Pair = tuple[Message, Message]

_PLAIN_FIELDS = {"role", "content", MODEL, REWORDED, ITEMS, RESPONSE, WIRE}
_BARE_COPY_BYTES = 850  # Its text is the stored turn's own.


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
    copies = []
    growth = 0
    start = 2 * max(0, resent - len(turns))
    pairs = zip(sent[start:-1:2], sent[start + 1 :: 2], strict=True)
    for turn, theirs in zip(turns[-resent:], pairs, strict=True):
        copy = turn.plain
        if copy is None or copy.sent != theirs:
            growth -= turn.plain_size
            copy = _plain_copy(turn, theirs)
            growth += turn.plain_size
            if copy is None:
                return None
        copies.append(copy.turn)
    reading = _after(copies, sent[-1], turns)
    reading.growth = growth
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


def _plain_copy(turn: Turn, sent: Pair) -> PlainCopy | None:
    """Two messages as a copy of a turn, which then keeps it. None unless they are a plain one."""
    stored = turn.messages
    if len(stored) != 2 or not all(map(_is_only_text, stored)):
        return None
    if ITEMS in sent[1]:
        if not all(map(_says_the_same, sent, stored)):
            return None
        copy = PlainCopy(sent, _as_written(turn, sent))
        turn.plain_size = size_of_copy(list(sent))
    else:
        words = _words_of(stored[0]), _words_of(stored[1])
        if sent != words or ITEMS in stored[0] or ITEMS in stored[1]:
            return None
        as_sent = replace(turn, messages=list(words), plain=None)
        copy = PlainCopy(words, replace(as_sent, as_sent=as_sent))
        turn.plain_size = _BARE_COPY_BYTES
    turn.plain = copy
    return copy


def _as_written(turn: Turn, sent: Pair) -> Turn:
    """Items can spell the same words in many ways, and the client's way is the one to go out."""
    paired = [theirs | {SENT: ours} for theirs, ours in zip(sent, turn.messages, strict=True)]
    written = turn.altered(paired, turn.tokens)
    written.as_sent = turn.altered([theirs | {SENT: None} for theirs in sent], turn.tokens)
    return written


def _is_only_text(stored: Message) -> bool:
    content = stored.get("content")
    if not isinstance(content, str) or not content.strip() or spoken_text(stored) != content:
        return False
    return not any(map(stored.get, stored.keys() - _PLAIN_FIELDS))


def _words_of(message: Message) -> Message:
    return {"role": message["role"], "content": message["content"]}


def _says_the_same(theirs: Message, ours: Message) -> bool:
    """Whether the client's message has the text of ours, and nothing else."""
    is_same = theirs["role"] == ours["role"] and theirs.get("content") == ours["content"]
    return is_same and theirs.keys() <= _PLAIN_FIELDS
