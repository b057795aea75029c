"""One JSON line on standard error for each request. It holds no key and, by default, no message text."""

import logging
import sys
import time
import traceback

from msgspec import Struct
from starlette.types import Scope

from middleware.support import Json, dumps, loads
from middleware.turn import TurnReport

UNANSWERED = 499  # The status logged when the client left before any was sent, as in nginx.


def write(*lines: Json) -> None:
    """Logs each line, with the time."""
    now = round(time.time(), 3)
    sys.stderr.buffer.write(b"".join([dumps({"time": now, **line}) + b"\n" for line in lines]))
    sys.stderr.buffer.flush()


class Served(Struct):
    """One HTTP request, from its arrival until it is logged."""

    scope: Scope
    id: str
    arrived: float
    status: int = UNANSWERED
    report: TurnReport | None = None
    details: Json = {}

    def line(self) -> Json:
        line = {
            "id": self.id,
            "method": self.scope["method"],
            "path": self.scope["path"][:400],
            "status": self.status,
            "ms": round((time.perf_counter() - self.arrived) * 1000, 2),
            "tenant": self.scope.get("tenant"),
        }
        if report := self.report:
            request = report.request
            line["route"] = request.route.name
            line["conversation"] = request.conversation
            line["outcome"] = report.outcome
            if prompt := report.memory:
                line["turns"] = len(prompt.history)
                line["tokens"] = prompt.tokens
        if answerer := self.scope.get("answerer"):
            line["served_by"] = answerer.route
            line["provider_request_id"] = answerer.request_id
        line.update(self.details)
        return line


async def prompt_of(report: TurnReport) -> Json:
    """The field that `server.log_prompts` adds: what the model was sent, or else what the client sent."""
    request = report.request
    if not report.prompt:
        return {"prompt": request.body}
    sent = await report.prompt.encode(request.body, request.api.outbound, request.route.rules)
    return {"prompt": loads(sent)}


def crash_of(error: BaseException) -> Json:
    """An exception's type and place, for the log. Its text may quote a message, so it is left out."""
    frames = traceback.extract_tb(error.__traceback__)
    return {
        "exception": type(error).__name__,
        "stack": [f"{frame.filename}:{frame.lineno}" for frame in frames],
    }


class Handler(logging.Handler):
    """Gives libraries' warnings the same form."""

    def emit(self, record: logging.LogRecord) -> None:
        line: Json = {
            "event": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().strip(),
        }
        if record.exc_info and (error := record.exc_info[1]):
            line |= crash_of(error)
        write(line)
