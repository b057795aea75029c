"""A file to import, read a piece at a time: JSON, JSON Lines, or a zip that holds them.

The standard library parses each item, out of a window that moves along the text. Parsers that stream by
themselves name no line in an error, and yajl garbles the half of an emoji that a cut text may end with.
"""

import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader, StringIO, TextIOWrapper
from pathlib import PurePosixPath
from typing import IO, Any
from zipfile import BadZipFile, ZipFile, ZipInfo

from .verify import BadFile, Place, require

_WINDOW = 1 << 18  # Characters.
_LONGEST_TOKEN = 32  # An error this near the window's end may be a number or an escape that goes on.
_NOT_SPACE = re.compile(r"\S")
_CONVERSATIONS = re.compile(r"conversations(-\d+)?\.json")
_ATTACHMENT_ID = re.compile(r"file[-_][0-9A-Za-z]+")
_MAX_ATTACHMENT = 20 << 20

_decode = json.JSONDecoder().raw_decode


class Text:
    """UTF-8 text, to be read once: as `lines` or as `items`. `on_read` is told each number of bytes."""

    def __init__(self, file: IO[bytes], on_read: Callable[[int], object]) -> None:
        # Bytes that are not UTF-8 are let through, to be refused once their line is known.
        self._file = TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")
        self._on_read = on_read
        self._window = ""
        self._at = 0  # The place in the window up to which it has been read.
        self._line = 1  # The line of that place.
        self._column = 0  # The characters of the window's first line that have left it.
        self.is_list = self._peek() == "["

    def first_line(self) -> str:
        """As much of it as the window holds."""
        return self._window[self._at :].partition("\n")[0]

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """Each line, with its number."""
        ahead = StringIO(self._window[self._at :] + self._file.readline())
        number = self._line
        for file in ahead, self._file:
            for line in file:
                yield number, self._encode(line, number)
                number += 1

    def items(self, place: Place) -> Iterator[tuple[int, Any]]:
        """The members of the file's list, or else the values that follow one another, each with its line."""
        if not self.is_list:
            while self._peek():
                yield self._value(place)
            return
        self._move(self._at + 1)
        separator = self._take() if self._peek() == "]" else ","
        while separator == ",":
            yield self._value(place)
            separator = self._take()
        place.name = f"line {self._line}"
        require(separator, "The file is cut short")
        require(separator == "]", "It is not valid JSON: Expecting ',' delimiter")
        if self._peek():
            place.name = f"line {self._line}"
            raise ValueError("More follows the end of the list. Put each list in a file of its own")

    def _value(self, place: Place) -> tuple[int, Any]:
        self._peek()
        line = self._line
        place.name = f"line {line}"
        while True:
            try:
                value, end = _decode(self._window, self._at)
            except json.JSONDecodeError as error:
                is_near_end = error.pos > len(self._window) - _LONGEST_TOKEN
                may_go_on = is_near_end or error.msg.startswith("Unterminated")
                if may_go_on and self._read_more():
                    continue
                self._move(error.pos)
                column = error.colno + (self._column if error.lineno == 1 else 0)
                place.name = f"line {self._line}, column {column}"
                raise ValueError(f"It is not valid JSON: {error.msg.removesuffix(' at')}") from None
            self._move(end)
            return line, value

    def _peek(self) -> str:
        """Moves past white space, and gives the next character. At the end there is none."""
        while not (match := _NOT_SPACE.search(self._window, self._at)):
            self._move(len(self._window))
            if not self._read_more():
                return ""
        self._move(match.start())
        return match[0]

    def _take(self) -> str:
        character = self._peek()
        self._at += len(character)
        return character

    def _move(self, to: int) -> None:
        self._line += self._window.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        """Drops what has been read. The rest at least doubles, so a long item is parsed only a few times."""
        rest = self._window[self._at :]
        if not (more := self._file.read(max(_WINDOW, len(rest)))):
            return False
        self._encode(more, self._line + rest.count("\n"))
        line_start = self._window.rfind("\n", 0, self._at) + 1
        self._column = self._at - line_start + (0 if line_start else self._column)
        self._window, self._at = rest + more, 0
        return True

    def _encode(self, text: str, line: int) -> bytes:
        try:
            data = text.encode()
        except UnicodeEncodeError as error:
            line += text.count("\n", 0, error.start)
            raise BadFile(f"line {line}: It is not UTF-8. Save the file as UTF-8.") from None
        self._on_read(len(data))
        return data


class Source:
    """The texts in a file, and the attachments that lie beside them in a zip."""

    def __init__(self, file: BufferedReader) -> None:
        self._file = file
        self._zip = _open_zip(file)
        self.size = os.fstat(file.fileno()).st_size  # Of the texts, in bytes. A pipe has none.
        members = self._zip.infolist() if self._zip else []
        names = {member: PurePosixPath(member.filename).name for member in members}
        self._texts = [member for member, name in names.items() if _CONVERSATIONS.fullmatch(name)]
        self._attachments = {
            match[0]: member for member, name in names.items() if (match := _ATTACHMENT_ID.match(name))
        }
        if self._zip:
            self.size = sum(member.file_size for member in self._texts)
            if not self._texts:
                raise BadFile("The zip has no conversations.json. Unpack it, and import the files inside.")

    def texts(self, on_read: Callable[[int], object]) -> Iterator[tuple[str, Text]]:
        """Each with its name in the zip, if it is in one."""
        if not self._zip:
            yield "", Text(self._file, on_read)
            return
        for member in self._texts:
            with _open_member(self._zip, member) as file:
                yield member.filename, Text(file, on_read)

    def attachment(self, id: str) -> bytes | None:
        """The file whose name begins with this id, unless it is too large for a model."""
        member = self._attachments.get(id)
        if self._zip and member and member.file_size <= _MAX_ATTACHMENT:
            with _open_member(self._zip, member) as file:
                return file.read()
        return None


@contextmanager
def open_source(path: str | int) -> Iterator[Source]:
    """`path` may be a file descriptor, which is left open."""
    try:
        with open(path, "rb", closefd=isinstance(path, str)) as file:
            yield Source(file)
    except (BadZipFile, zlib.error, EOFError) as error:
        raise BadFile(f"The zip is damaged or cut short ({error}). Download it again.") from error


def _open_zip(file: BufferedReader) -> ZipFile | None:
    if not file.peek(2).startswith(b"PK"):
        return None
    if not file.seekable():
        raise BadFile("A zip cannot be read from a pipe. Give its name.")
    return ZipFile(file)


def _open_member(zip: ZipFile, member: ZipInfo) -> IO[bytes]:
    try:
        return zip.open(member)
    except RuntimeError as error:
        raise BadFile("The zip has a password, or an unusual compression. Unpack it first.") from error
