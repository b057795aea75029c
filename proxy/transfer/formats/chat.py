"""One conversation of another program's, as the reader of its format puts it together."""

import re
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from middleware.messages import Message, is_text
from middleware.support import Json, dumps, loads

from ..messages import MessageSequence, add_message, file_part, function_call, picture_part, text_part
from ..verify import LAST_SECOND, Place, require

Content = str | list[Json]  # A text, or the parts of a chat message.

_MAX_LABEL = 512  # What the Conversations API allows in a value of metadata.
_MAX_TEXT_FILE = 1 << 20
_NOT_IN_TOOL_NAME = re.compile(r"[^A-Za-z0-9_-]")


class Chat:
    """A reader calls `describe`, and then for each message `date` and what the message holds.

    Whatever it cannot carry, it passes to `leave_out`.
    """

    def __init__(
        self,
        emit: Callable[[Message, int], None],
        find_attachment: Callable[[str], bytes | None],
        left_out: Counter[str],
        place: Place,
    ) -> None:
        self.id = ""
        self.user = ""  # Its owner, in a program that has several.
        self.metadata: dict[str, str] = {}
        self.created = 0  # In seconds. 0 if it is not known.
        self.updated = 0
        self.place = place
        self._sequence = MessageSequence(emit)
        self._find_attachment = find_attachment
        self._left_out = left_out
        self._calls = 0

    def describe(self, id: object, created: Any = None, updated: Any = None, **labels: object) -> None:
        self.id = "" if id is None else str(id).strip()
        self.created = self._sequence.time = self._seconds(created)
        self.updated = self._seconds(updated)
        self.metadata = {name: str(label)[:_MAX_LABEL] for name, label in labels.items() if label}

    def date(self, time: Any) -> None:
        """Dates what follows. A message that has no date gets that of the one before."""
        if seconds := self._seconds(time):
            self._sequence.time = seconds
            self.created = min(self.created or seconds, seconds)
            self.updated = max(self.updated, seconds)

    def add(self, message: Any) -> None:
        """A message in the form of one of the APIs, or of LangChain."""
        add_message(self._sequence, message)

    def say(self, role: str, content: Content) -> None:
        if role != "user" and isinstance(content, list):
            self.leave_out("pictures and files in replies", sum(not is_text(part) for part in content))
            content = list(filter(is_text, content))
        if content := _simplest(content):
            self.add({"role": role, "content": content})

    def think(self, thought: str) -> None:
        if thought := thought.strip():
            self._sequence.add_piece({"role": "assistant", "content": None, "reasoning_content": thought})

    def call(self, tool: str, arguments: Any, id: str | None = None) -> None:
        self._calls += 1
        call = function_call(id or f"call_{self._calls}", _tool_name(tool), _as_object(arguments))
        self._sequence.add_piece({"role": "assistant", "content": None, "tool_calls": [call]})

    def result(self, tool: str | None, content: Content, id: str | None = None) -> None:
        """Apps show results that no call asked for. Providers refuse those, so each is given a call."""
        link = {"tool_call_id": id, "name": tool and _tool_name(tool)}
        if not (call := self._sequence.call_answered_by(link)):
            self.call(tool or "tool", {})
        call_id = call["id"] if call else f"call_{self._calls}"
        self.add({"role": "tool", "tool_call_id": call_id, "content": _simplest(content)})

    def finish(self) -> None:
        self._sequence.finish()

    def leave_out(self, what: str, count: int = 1) -> None:
        if count:
            self._left_out[what] += count

    def leave_out_kind(self, kind: object) -> None:
        self.leave_out(f"content of the kind `{str(kind)[:60]}`")

    def attachment(self, name: str, text: str | None = None, id: str = "") -> Json:
        """A part with a file's `text`, or with the file of that `id`. Failing both, it names the file."""
        if text:
            return _quoted(name, text)
        if data := self._find_attachment(id):
            if part := _as_part(name, data):
                return part
            self.leave_out("attachments that no model reads")
        else:
            self.leave_out("attachments that are not in the file")
        return text_part(f"[Not imported: {name}]")

    def branch(self, parents: Mapping[str, str | None], last: str | None) -> list[str]:
        """The ids of the messages that lead to `last`. If there is none such, to the last of `parents`."""
        if last not in parents:
            last = next(reversed(list(parents)), None)
        path: list[str] = []
        while last is not None and last in parents:
            path.append(last)
            require(len(path) <= len(parents), "Its messages' parents form a loop")
            last = parents[last]
        self.leave_out("messages on other branches", len(parents) - len(path))
        return path[::-1]

    def _seconds(self, time: Any) -> int:
        try:
            return _to_seconds(time) if time else 0
        except (ValueError, TypeError, OverflowError):
            self.leave_out("dates that are neither ISO 8601 nor Unix time")
            return 0


def _to_seconds(time: Any) -> int:
    try:
        seconds = int(float(time))
    except ValueError:
        moment = datetime.fromisoformat(str(time).strip())
        seconds = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    else:
        while seconds > 10 * LAST_SECOND:  # It is in milliseconds, or finer.
            seconds //= 1000
    require(0 <= seconds <= LAST_SECOND, "out of range")
    return seconds


def _simplest(content: Content) -> Content:
    """Parts that are all text as one text, which is how an app sends them again."""
    if isinstance(content, str):
        return content if content.strip() else ""
    parts = [part for part in content if not is_text(part) or part["text"].strip()]
    if all(map(is_text, parts)):
        return "\n\n".join(part["text"] for part in parts)
    return parts


def _tool_name(name: str) -> str:
    """A name that providers accept, such as `web_run` for `web.run`."""
    return _NOT_IN_TOOL_NAME.sub("_", name)[:64] or "tool"


def _as_object(arguments: Any) -> str:
    """Arguments as a JSON object, which providers insist on. An app's own tools may take code or words."""
    if isinstance(arguments, str):
        with suppress(ValueError):
            if isinstance(loads(arguments), dict):
                return arguments
    if not isinstance(arguments, dict):
        arguments = {"input": arguments} if arguments else {}
    return dumps(arguments).decode()


def _as_part(name: str, data: bytes) -> Json | None:
    encoded = b64encode(data).decode()
    if data.startswith(b"%PDF"):
        return file_part(f"data:application/pdf;base64,{encoded}", name)
    with suppress(ValueError):
        return picture_part(encoded)
    if len(data) <= _MAX_TEXT_FILE and b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return _quoted(name, data.decode("utf-8-sig"))
    return None


def _quoted(name: str, text: str) -> Json:
    return text_part(f"[Attached: {name}]\n{text}")
