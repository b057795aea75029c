"""The model that writes summaries, and how to get an answer from it.

We cannot know beforehand which name it has for its limit on output, nor whether it spends that limit on
thought. So we find out by trying, once for all of a process's conversations.
"""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec import Struct

from ..errors import ApiError
from ..messages import Message
from ..support import Json
from ..wire import Usage, is_too_long, text_of_error

# Each name for the limit, and the one to try if it is refused. Last, no limit is sent.
_NEXT_NAME = {"max_completion_tokens": "max_tokens", "max_tokens": None}
_NEXT_THOUGHT = {0: 3000, 3000: 15_000}

_opens_like_thought = re.compile(
    r"(okay|ok|alright|hmm)\b|let me |let's |(we|i) need to |the user wants (me|us) "
    r"|thinking process|好的|嗯",
    re.IGNORECASE,
).match


class Answer(NamedTuple):
    text: str
    is_cut_off: bool = False
    follows_untagged_thought: bool = False  # Thought with no <think> before it, as some templates have it.
    usage: Usage = Usage()


class SummaryModel(NamedTuple):
    """`ask` sends it a chat request that lacks only the `model`, and raises ApiError for a failure."""

    name: str
    context_window: int | None
    ask: Callable[[Json], Awaitable[Answer]]


FindModel = Callable[[], Awaitable[SummaryModel]]
"""Called only once a summary is due. Raises ApiError if the caller may not use the model."""


class Habits(Struct):
    """What one model's answers have taught."""

    limit_name: str | None = "max_completion_tokens"
    thought: int = 0  # Tokens that it needs beside those of its answer.
    thinks_untagged: bool = False

    def is_only_thought(self, answer: Answer) -> bool:
        """Whether an answer was cut off before the tag that would have shown it to be thought."""
        if answer.follows_untagged_thought:
            self.thinks_untagged = True
            return False
        return answer.is_cut_off and (self.thinks_untagged or bool(_opens_like_thought(answer.text)))

    def allow_more_thought(self, had: int) -> bool:
        """Call when an answer was cut off early. False if it already had the most that we allow."""
        self.thought = max(self.thought, _NEXT_THOUGHT.get(had, had))
        return had in _NEXT_THOUGHT


async def ask_within(model: SummaryModel, habits: Habits, messages: list[Message], tokens: int) -> Answer:
    """An answer of at most so many tokens, if the model takes any such limit."""
    name = habits.limit_name
    while name:
        try:
            answer = await model.ask({"messages": messages, name: tokens})
        except ApiError as error:
            if not any(_may_refuse(name, each) for each in (error, *error.from_fallbacks)):
                raise
            name = _NEXT_NAME[name]
        else:
            habits.limit_name = name
            return answer
    answer = await model.ask({"messages": messages})
    habits.limit_name = None
    return answer


def _may_refuse(name: str, error: ApiError) -> bool:
    if is_too_long(error):
        return False
    # A server may refuse the name or the number without saying so, or in words of its own.
    return error.status in (400, 422) or name in text_of_error(error)
