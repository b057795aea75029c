"""Turns as text for the summariser:

    Date: Monday 2027-01-04
    user (Alice): My exam is tomorrow.
     This is her second line.
    assistant: Good luck!

Only our own words start a line, since a message's further lines are indented. So no message can pass for
another speaker, or for a date.
"""

import re
from bisect import bisect_right
from datetime import UTC, datetime
from typing import NamedTuple

from ..history.records import Turn
from ..messages import ERASED, Message, said_in
from ..messages.tokens import count
from ..prompt.quoting import without_tags
from ..prompt.shorten import shorten

_MAX_TURN_TOKENS = 250_000
_MOST_CHARACTERS_A_TOKEN = 8
_NAME_CHARACTERS = 64
_NOT_IN_A_NAME = re.compile(r"[\s:()<>]+")


class _Start(NamedTuple):
    """Where a message starts in the text, and what a piece that starts there or inside it must repeat."""

    offset: int
    date: str
    speaker: str


class Transcript:
    def __init__(self, turns: list[Turn]) -> None:
        self._starts: list[_Start] = []
        lines: list[str] = []
        offset, last_date = 0, ""
        for turn in turns:
            date = f"Date: {datetime.fromtimestamp(turn.at, UTC):%A %Y-%m-%d}\n"
            for message in shorten(turn, _MAX_TURN_TOKENS).messages:
                if ERASED in message:
                    continue
                speaker = _speaker(message)
                words = "\n ".join(without_tags(said_in(message)).splitlines())
                heading = date if date != last_date else ""
                self._starts.append(_Start(offset, date, speaker))
                lines.append(f"{heading}{speaker}{words}\n")
                offset, last_date = offset + len(lines[-1]), date
        self.text = "".join(lines)

    def piece(self, start: int, tokens: int) -> tuple[str, int]:
        """Up to so many tokens from an offset on, with their date and speaker, and the next offset."""
        heading = self._heading_at(start)
        end = min(len(self.text), start + tokens * _MOST_CHARACTERS_A_TOKEN)
        while end > start + 1 and (size := count(heading + self.text[start:end])) > tokens:
            end = start + max(1, (end - start) * tokens * 19 // (size * 20))
        if end < len(self.text):
            end = self._natural_end(middle=(start + end) // 2, end=end)
        return heading + self.text[start:end].rstrip(), end

    def _heading_at(self, offset: int) -> str:
        message = self._message_at(offset)
        if offset > message.offset:
            return f"{message.date}{message.speaker}[…] "
        return "" if self.text.startswith(message.date, offset) else message.date

    def _natural_end(self, middle: int, end: int) -> int:
        """The last end of a message after `middle`, or else of a line, a sentence or a word."""
        if (offset := self._message_at(end).offset) > middle:
            return offset
        for mark in ("\n ", ". ", " "):
            if (offset := self.text.rfind(mark, middle, end)) != -1:
                return offset + len(mark)
        return end

    def _message_at(self, offset: int) -> _Start:
        return self._starts[bisect_right(self._starts, offset, key=lambda start: start.offset) - 1]


def _speaker(message: Message) -> str:
    name = _NOT_IN_A_NAME.sub(" ", str(message.get("name") or "")[:_NAME_CHARACTERS]).strip()
    return f"{message['role']} ({name}): " if name else f"{message['role']}: "
