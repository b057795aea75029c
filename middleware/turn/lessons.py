"""What a provider's refusals have taught about one conversation. It is kept in memory only."""

from time import monotonic
from typing import NamedTuple

from msgspec import Struct

from ..history.log import Log
from .request import RouteMemory

_STATED_SECONDS = 3600
_GUESS_SECONDS = 600
_STUCK_SECONDS = 90  # Longer than a rate limit for each minute can last.


class Window(Struct, frozen=True):
    """A context window in tokens, as far as it is known."""

    certain: int | None = None
    guessed: int | None = None  # From a refusal that named no cause. It bounds only what we add.

    @property
    def tokens(self) -> int | None:
        return smallest(self.certain, self.guessed) if self.guessed else self.certain


class _Lesson(NamedTuple):
    window: Window
    until: float
    is_confirmed: bool


def known_window(log: Log, route: RouteMemory) -> Window:
    lesson: _Lesson | None = log.cache.lessons.get(route.rules.model)
    if lesson is None or not lesson.is_confirmed or lesson.until < monotonic():
        return Window(route.context_window)
    return Window(smallest(route.context_window, lesson.window.certain), lesson.window.guessed)


def learn_window(log: Log, model: str, window: Window, was_stated: bool) -> None:
    """Call when less was accepted. A guess counts only the second time: the first may have been chance."""
    earlier: _Lesson | None = log.cache.lessons.get(model)
    is_repeat = earlier is not None and earlier.until > monotonic()
    until = monotonic() + (_STATED_SECONDS if was_stated else _GUESS_SECONDS)
    log.cache.lessons[model] = _Lesson(window, until, is_confirmed=is_repeat or window.guessed is None)


def needs_sent_repaired(log: Log, route: RouteMemory) -> bool:
    until: float = log.cache.lessons.get((route.rules.model, "repair"), 0)
    return until > monotonic()


def learn_to_repair(log: Log, model: str) -> None:
    """Call when a client's messages were accepted only after repairs."""
    log.cache.lessons[model, "repair"] = monotonic() + _GUESS_SECONDS


def record_failure(log: Log) -> bool:
    """Returns whether the conversation is stuck: nothing but failures, for a while now."""
    since: float = log.cache.lessons.setdefault("failing", monotonic())
    return monotonic() - since > _STUCK_SECONDS


def record_success(log: Log) -> None:
    log.cache.lessons.pop("failing", None)


def smallest(*limits: int | None) -> int | None:
    return min(filter(None, limits), default=None)
