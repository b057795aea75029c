"""Output for people. Text from models, clients and files must not be able to drive their terminal."""

import re
import sys
from datetime import datetime

_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class CommandError(Exception):
    """A command cannot go on. The message says why, and what to do."""


def safe(text: str) -> str:
    """The text with control characters but tab and newline as JSON escapes, so JSON keeps its meaning."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def local_time(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}"


def say(text: str) -> None:
    print(safe(text))


def say_json(data: bytes) -> None:
    """Prints JSON in UTF-8, whatever the locale."""
    sys.stdout.buffer.write(safe(data.decode()).encode())


def remark(text: str) -> None:
    """Prints to standard error, so that a pipe receives only results."""
    print(safe(text), file=sys.stderr)


def complain(problem: object) -> None:
    if isinstance(problem, OSError) and problem.strerror:
        place = f"{problem.filename}: " if problem.filename else ""
        problem = f"{place}{problem.strerror}."
    remark(f"backscroll: {problem}")
