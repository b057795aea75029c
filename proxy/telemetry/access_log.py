"""One JSON line on standard error for each request. It holds no key and, by default, no message text."""

import logging
import sys
import time
import traceback

from msgspec import Struct
from starlette.types import Scope

from middleware.call import Call
from middleware.support.json import Json, dumps, loads


def write(*lines: Json) -> None:
    now = round(time.time(), 3)
    sys.stderr.buffer.write(b"".join([dumps({"time": now, **line}) + b"\n" for line in lines]))
    sys.stderr.buffer.flush()


class Served(Struct):
    scope: Scope
    call: Call | None
    id: str
    status: int
    arrived: float
    details: Json

    def line(self) -> Json:
        scope, call = self.scope, self.call
        line = {"id": self.id, "method": scope["method"], "path": scope["path"][:400], "status": self.status}
        line["ms"], line["tenant"] = (
            round((time.perf_counter() - self.arrived) * 1000, 2),
            scope.get("tenant"),
        )
        if call:
            line |= {"route": call.profile.name, "conversation": call.conversation, "outcome": call.outcome}
            if call.prompt:
                line["turns"], line["tokens"] = len(call.prompt.history), call.prompt.tokens
        return line | self.details


async def prompt_of(call: Call) -> Json:
    return {"prompt": loads(await call.encode())}


def crash_of(error: BaseException) -> Json:
    """Where it happened. An exception's text may quote a message, so it is left out."""
    frames = traceback.extract_tb(error.__traceback__)
    return {
        "exception": type(error).__name__,
        "stack": [f"{frame.filename}:{frame.lineno}" for frame in frames],
    }


class Handler(logging.Handler):
    """Gives libraries' warnings the same form."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        line = {
            "event": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().strip(),
        }
        write(line | crash_of(error) if error else line)
