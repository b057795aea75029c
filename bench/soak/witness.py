"""The mock provider, which also notes the marks in every prompt. `GET /seen` gives what it has noted."""

import sys
from random import Random

import uvloop
from msgspec import Struct
from msgspec.json import encode

from ..formats import Json
from ..provider import Connection, serve
from ..text import tokens
from .marks import marks_in

SUMMARIZER = "summarizer"

_MARKS_IN_A_SUMMARY = 20


class Seen(Struct):
    latest_asker: dict[int, int] = {}  # For each mark, the latest question whose prompt had it.
    mixed: int = 0  # Prompts with the marks of more than one owner.
    with_note: int = 0
    with_other_conversation: int = 0
    summaries: int = 0


_seen = Seen()


class Witness(Connection):
    def on_message_complete(self) -> None:
        if self._path == "/seen":
            self._send(_seen)
        else:
            super().on_message_complete()

    def _note(self, request: Json) -> None:
        if not (marks := marks_in(self._body)):
            return
        last_message = (request.get("messages") or request["input"])[-1]
        asker = max((mark.number for mark in marks_in(encode(last_message))), default=0)
        for mark in marks:
            _seen.latest_asker[mark.number] = max(asker, _seen.latest_asker.get(mark.number, 0))
        places = {mark.place for mark in marks}
        _seen.mixed += len({mark.owner for mark in marks}) > 1
        _seen.with_note += "note" in places
        _seen.with_other_conversation += len(places - {"note"}) > 1
        _seen.summaries += request["model"] == SUMMARIZER

    def words(self, language: str, request: Json) -> list[str]:
        """A summary repeats marks, as a real one repeats what was said."""
        self._note(request)
        if request["model"] == SUMMARIZER:
            return [f"{mark} " for mark in marks_in(self._body)[-_MARKS_IN_A_SUMMARY:]]
        return super().words(language, request)


if __name__ == "__main__":
    tokens("english", 1, Random())  # The first call is slow enough for a route to time out.
    uvloop.run(serve(int(sys.argv[1]), Witness))
