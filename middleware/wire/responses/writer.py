"""Writes a response, and the events of its stream, from drafts of its items."""

import time

from ...errors import ApiError
from ...support import Json, dumps
from .. import sse
from .drafts import Draft, new_id

# What a response repeats of its request, and the value when the request has none.
_REPEATED: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "model": "",
    "parallel_tool_calls": True,
    "reasoning": None,
    "store": None,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
    "truncation": None,
    "user": None,
}


class ResponseWriter:
    """One response. Open a draft, write to it and close it; then `finish`. Several may be open at once."""

    def __init__(self, request: Json, is_streamed: bool) -> None:
        self.response: Json = {"id": new_id("resp"), "object": "response", "created_at": int(time.time())}
        self.response |= {"status": "in_progress", "error": None, "incomplete_details": None, "output": []}
        for name, default in _REPEATED.items():
            value = request.get(name)
            self.response[name] = default if value is None else value
        self._is_streamed = is_streamed
        self._events: list[bytes] = []
        self._count = 0
        self._places: dict[Draft, Json] = {}  # Of the open drafts.
        self._deltas: dict[Draft, bytes] = {}  # Each one's event for a fragment, up to its sequence number.

    def take(self) -> bytes:
        """The events since the last call."""
        events = b"".join(self._events)
        self._events.clear()
        return events

    def open(self, draft: Draft) -> None:
        self._announce()
        index = len(self.response["output"])
        self.response["output"].append(draft.item)
        place = self._places[draft] = {"item_id": draft.item["id"], "output_index": index}
        self._emit("output_item.added", {"output_index": index, "item": draft.item})
        for step, fields in draft.opening():
            self._emit(step, place | fields)
        if draft.delta and self._is_streamed:
            step, fields = draft.delta
            self._deltas[draft] = _event(step, place | fields).removesuffix(b"}\n\n")

    def write(self, draft: Draft, fragment: str) -> None:
        draft.fragments.append(fragment)
        if start := self._deltas.get(draft):
            event = b'%b,"sequence_number":%d,"delta":%b}\n\n' % (start, self._count, dumps(fragment))
            self._events.append(event)
            self._count += 1

    def close(self, draft: Draft, status: str = "completed") -> None:
        place = self._places.pop(draft)
        for step, fields in draft.close():
            self._emit(step, place | fields)
        if "status" in draft.item:
            draft.item["status"] = status
        self._emit("output_item.done", {"output_index": place["output_index"], "item": draft.item})

    def finish(self, usage: Json, cut_short_by: str | None = None) -> None:
        """Closes what is open. `usage` is in the Responses API's form."""
        self._announce()
        status = "incomplete" if cut_short_by else "completed"
        for draft in list(self._places):
            self.close(draft, status)
        self.response |= {"status": status, "usage": usage}
        if cut_short_by:
            self.response["incomplete_details"] = {"reason": cut_short_by}
        self._emit(status, {"response": self.response})

    def fail(self, error: ApiError) -> None:
        """Clients look for `response.failed`, though their SDKs raise only for the error that follows."""
        self._announce()
        code = "rate_limit_exceeded" if error.status == 429 else "server_error"
        failure = {"status": "failed", "error": {"code": code, "message": error.error["message"]}}
        self._emit("failed", {"response": self.response | failure | {"output": []}})
        self._events.append(error_event(error, self._count))

    def _announce(self) -> None:
        if not self._count:
            self._emit("created", {"response": self.response})
            self._emit("in_progress", {"response": self.response})

    def _emit(self, step: str, fields: Json) -> None:
        if self._is_streamed:
            self._events.append(_event(step, {"sequence_number": self._count, **fields}))
            self._count += 1


def usage_of(chat_usage: Json) -> Json:
    """Chat's count of tokens, in the Responses API's form. Whatever else a provider counts is kept."""
    given = _counts(chat_usage.get("prompt_tokens_details"))
    written = _counts(chat_usage.get("completion_tokens_details"))
    usage: Json = {
        "input_tokens": chat_usage.get("prompt_tokens") or 0,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0, **given},
        "output_tokens": chat_usage.get("completion_tokens") or 0,
        "output_tokens_details": {"reasoning_tokens": 0, **written},
        "total_tokens": chat_usage.get("total_tokens") or 0,
    }
    if "cache_creation_tokens" in given:
        usage["input_tokens_details"]["cache_write_tokens"] = given["cache_creation_tokens"]
    if chat_usage.get("cost") is not None:
        usage["cost"] = chat_usage["cost"]
    return usage


def error_event(error: ApiError, sequence_number: int = 0) -> bytes:
    # The protocol has the fields at the top; the SDKs raise only for an `error` object.
    event = {**error.error, "type": "error", "sequence_number": sequence_number, "error": error.error}
    return sse.event(event, "error")


def _counts(details: object) -> dict[str, int]:
    if not isinstance(details, dict):
        return {}
    return {name: count for name, count in details.items() if isinstance(count, int)}


def _event(step: str, fields: Json) -> bytes:
    kind = f"response.{step}"
    return sse.event({"type": kind, **fields}, kind)
