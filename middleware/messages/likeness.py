"""Loose comparisons of text, for telling a changed message from a different one."""

import re
from collections.abc import Collection
from zlib import crc32

from ..support import SLICE
from . import Message, calls_of, media_of, spoken_text, text_of

DISTINCTIVE = 16  # Characters in a text that is unlikely to come twice by chance.

_COMPARED = 4000  # Characters at the start of a text.
_DIGITS = re.compile(r"\d+")
_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]|[^\W\d]+")  # In CJK, each character counts as one.


def resembles(one: Message, other: Message, share: float = 0.6) -> bool:
    """Whether one message may be an edit of the other: this share of the shorter's words is in the longer."""
    ours, theirs = _words(one), _words(other)
    if not ours or not theirs:
        return ours == theirs
    return len(ours & theirs) >= share * min(len(ours), len(theirs))


def same_but_for_digits(one: Message, other: Message) -> bool:
    """Whether two texts differ as a clock or a counter does, if at all."""
    return _without_digits(text_of(one)) == _without_digits(text_of(other))


def fingerprint(message: Message) -> int:
    """Recognises a note, whatever its numbers."""
    return crc32(_without_digits(spoken_text(message).strip()), crc32(message["role"].encode()))


def fingerprint_of_start(message: Message) -> int:
    """Recognises a note of which all but the start changes."""
    start = _DIGITS.sub("0", spoken_text(message).strip()[: 4 * DISTINCTIVE])[:DISTINCTIVE]
    return crc32(f"{message['role']} {start}".encode(errors="replace"))


def is_known(message: Message, fingerprints: Collection[int]) -> bool:
    """Whether a message is a note with one of these fingerprints."""
    if not fingerprints or message["role"] == "tool" or calls_of(message) or media_of(message):
        return False
    return fingerprint(message) in fingerprints or fingerprint_of_start(message) in fingerprints


def _words(message: Message) -> set[str]:
    return set(_WORD.findall(text_of(message)[:_COMPARED].lower()))


def _without_digits(text: str) -> bytes:
    if len(text) > SLICE:
        return b"".join(
            [_without_digits(text[start : start + SLICE]) for start in range(0, len(text), SLICE)]
        )
    return text.encode(errors="replace").translate(None, b"0123456789")
