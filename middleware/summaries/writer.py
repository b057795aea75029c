"""Has the model extend a summary with each piece of a transcript.

Every rewrite is a chance to lose a fact. So the model only takes notes on the piece, we add them to the end,
and it rewrites the whole only once that is too long. A policy's own instructions are for a whole summary,
which may have any form, so under those it rewrites with each piece.

A request must fit the model's window, since some servers drop the start of one that does not, and say
nothing. The window holds our wording, any summary to rewrite, a piece, and the allowance for the answer.

An answer has been paid for, so it is used if it can be. One that is too long is shortened. If a later piece
fails, the next attempt goes on from the answer that it has. If only the shortening fails, the long summary
is published all the same, and the job reports `failure` at its end.
"""

import asyncio
import json
import re
from typing import NamedTuple

from ..errors import ApiError
from ..history.log import ConversationCache
from ..history.records import Spent
from ..messages import Message
from ..messages.statements import clip_statements, without_loose_end, without_repeats
from ..messages.tokens import count, count_message
from ..prompt import Policy
from ..prompt.quoting import summary_limit, without_tags
from ..wire import is_too_long, may_be_too_long, stated_window
from .model import Habits, SummaryModel, ask_within
from .replacing import may_replace, rewritten
from .status import CAUSE_CHARACTERS
from .transcript import Transcript
from .wording import to_note, to_rewrite, to_shorten

_LARGEST_PIECE = 12_000
_SMALLEST_PIECE = 48
_SUSPECT_PIECE = 1000  # A smaller one is hardly the cause of a refusal that names none.
_NOTES_SHARE = 0.2  # Of the tokens in the piece that they are on.
_SMALLEST_NOTES = 50
_OUR_SHARE = 0.8  # Of the tokens that the model counts in a text, we may count as few as this.
_SHORTEST_QUOTE = 16  # Characters. Fewer could be in an error by chance.
_PLAIN_FACT = "user: My cat is three years old."
_EMPTY = "empty"  # The code of an error.
# Keys among a conversation's lessons.
_PROGRESS = object()
_UNANSWERED = object()
_WRAPPING = re.compile(r"\A<(summary|new_turns)>|</(summary|new_turns)>\Z", re.IGNORECASE)


class _Progress(NamedTuple):
    """A summary that has not been published. It covers a transcript up to `offset`."""

    text: str
    offset: int
    source: int  # A hash of the earlier summary and that much of the transcript.


class Writer:
    """Writes for one job. What a refusal teaches about the window lasts as long."""

    def __init__(self, model: SummaryModel, habits: Habits, policy: Policy, cache: ConversationCache) -> None:
        self.spent = Spent()  # On all its calls so far.
        self.failure: ApiError | None = None  # Of a call to shorten. It makes no other.
        self._model = model
        self._habits = habits
        self._policy = policy
        self._cache = cache
        self._window = model.context_window
        self._largest_piece = _LARGEST_PIECE

    def room_beside(self, summary: str) -> int:
        """Tokens of transcript that one request can carry with this summary."""
        if self._window is None:
            return self._largest_piece
        taken = sum(map(count_message, self._request(summary, "", self._limit())))
        room = int((self._window - self._allowance(self._limit())) * _OUR_SHARE) - taken
        if room < _SMALLEST_PIECE:
            message = f"The summariser's context window of {self._window} tokens leaves no room for turns."
            raise ApiError(400, message, "summarizer_window_too_small")
        return min(room, self._largest_piece)

    async def fold(self, earlier: str, transcript: Transcript) -> str:
        """A summary that covers an earlier one and a transcript."""

        def source(offset: int) -> int:
            return hash((earlier, transcript.text[:offset]))

        progress: _Progress | None = self._cache.lessons.get(_PROGRESS)
        if progress is None or progress.source != source(progress.offset):
            progress = _Progress(earlier, 0, source(0))
        while progress.offset < len(transcript.text):
            room = self.room_beside(progress.text)
            piece, end = await asyncio.to_thread(transcript.piece, progress.offset, room)
            try:
                text = await self._extended(progress.text, piece)
            except ApiError as error:
                if self._ask_for_less(error, count(piece)):
                    continue
                if not self._is_empty_again(error, piece):
                    raise _without_quotes(error, progress.text + piece) from None
                await self._check_that_it_takes_notes()
                text = progress.text
            progress = _Progress(await self._within_limit(text), end, source(end))
            self._cache.lessons[_PROGRESS] = progress
        return progress.text

    def forget_progress(self) -> None:
        """Call once the result of `fold` is in the store."""
        self._cache.lessons.pop(_PROGRESS, None)

    def _limit(self) -> int:
        """Tokens that the summary may have. A small window must hold it three times, and the turns too."""
        limit = summary_limit(self._policy)
        return min(limit, self._window // 8) if self._window else limit

    def _allowance(self, size: int) -> int:
        """Tokens for an answer of some size. Models count badly, and one cut off lacks the newest facts."""
        tokens = 2 * size + self._habits.thought
        return min(tokens, self._window // 2) if self._window else tokens

    def _request(self, summary: str, piece: str, size: int) -> list[Message]:
        if self._policy.prompt:
            return to_rewrite(self._policy.prompt, self._quotable(summary), piece, size)
        return to_note(piece, size)

    async def _extended(self, summary: str, piece: str) -> str:
        """A summary that also covers a piece. It may be too long."""
        limit = self._limit()
        if self._policy.prompt:
            rewrite = await self._ask(self._request(summary, piece, limit), limit, replaced=summary)
            return rewritten(summary, rewrite, limit)
        # Notes are in proportion to the piece, or a model that runs on would crowd out the earlier ones.
        in_proportion = int(count(piece) * _NOTES_SHARE)
        size = min(limit, max(in_proportion, limit // 3, _SMALLEST_NOTES))
        notes = await self._ask(to_note(piece, size), size)
        return f"{summary}\n{notes}" if summary else notes

    def _quotable(self, summary: str) -> str:
        """A summary may be far over its limit, if the model ran on or the settings have changed."""
        return clip_statements(summary, self._window // 4 if self._window else _LARGEST_PIECE)

    async def _ask(self, messages: list[Message], size: int, replaced: str = "") -> str:
        """The text that the model wrote, asked for `size` tokens. Raises ApiError if it is of no use."""
        thought = self._habits.thought
        answer = await ask_within(self._model, self._habits, messages, self._allowance(size))
        self.spent += Spent.on_reply(answer.usage)
        text = without_tags(_WRAPPING.sub("", answer.text).strip())
        if self._habits.is_only_thought(answer):
            text = ""
        # An answer that ran on is as good as it will get. One that is short was stopped by something else.
        if answer.is_cut_off and count(text) < size:
            may_go_better = self._habits.allow_more_thought(thought)
            would_lose_facts = count(text) <= count(replaced) // 2
            if may_go_better or would_lose_facts:
                raise ApiError(502, "The summary was cut off early, as when a model thinks first.", "cut_off")
        if not text:
            raise ApiError(502, "The summary was empty.", _EMPTY)
        return without_loose_end(text) if answer.is_cut_off else text

    async def _within_limit(self, text: str) -> str:
        """The model gets one chance to shorten a text, since it knows what matters. Then the middle goes."""
        limit = self._limit()
        if count(text) > limit:  # Most often, a small model has fallen into repeating itself.
            text = without_repeats(text)
        if count(text) <= limit:
            return text
        if not self.failure:
            try:
                return await self._shortened(text)
            except ApiError as error:
                self.failure = _without_quotes(error, text)
        return self._quotable(text)  # All that a later call could be sent. Prompts clip it further.

    async def _shortened(self, summary: str) -> str:
        limit = self._limit()
        size = limit * 3 // 4  # Leaves room for the next notes.
        text = self._quotable(summary)
        try:
            answer = await self._ask(to_shorten(self._policy.prompt, text, size), limit, replaced=text)
        except ApiError as error:
            if self._learn_window(error):
                return await self._shortened(summary)
            if not _refusals_for_length(error):
                raise
            return await self._within_limit(clip_statements(text, max(size, count(text) // 2)))
        answer = without_repeats(answer)
        if may_replace(text, answer, limit) and count(answer) < count(text):
            text = answer
        return text if count(text) <= limit else clip_statements(text, size)

    def _learn_window(self, error: ApiError) -> bool:
        """Take on the window that a refusal states. False if it states none smaller than we knew of."""
        too_long = _refusals_for_length(error)
        stated = stated_window(too_long[0]) if too_long else None
        if stated and (self._window is None or stated < self._window):
            self._window = stated
            return True
        return False

    def _ask_for_less(self, error: ApiError, piece_tokens: int) -> bool:
        """Make the next request smaller, if that may avoid a refusal. False if it would not."""
        if self._learn_window(error):
            return True
        if _refusals_for_length(error):
            may_help = piece_tokens // 3 >= _SMALLEST_PIECE
        else:
            may_help = piece_tokens >= _SUSPECT_PIECE and may_be_too_long(error, {})
        if may_help:
            self._largest_piece = piece_tokens // 3
        return may_help

    def _is_empty_again(self, error: ApiError, piece: str) -> bool:
        """One empty answer may be a fault. A second for the same piece says that it has nothing to note."""
        if error.error["code"] != _EMPTY:
            return False
        earlier = self._cache.lessons.get(_UNANSWERED)
        self._cache.lessons[_UNANSWERED] = hash(piece)
        return earlier == hash(piece)

    async def _check_that_it_takes_notes(self) -> None:
        """Raises ApiError for a model whose every answer is empty. Its silence must not cover turns."""
        await self._ask(to_note(_PLAIN_FACT, _SMALLEST_NOTES), _SMALLEST_NOTES)


def _refusals_for_length(error: ApiError) -> list[ApiError]:
    return [each for each in (error, *error.from_fallbacks) if is_too_long(each)]


def _without_quotes(error: ApiError, sent: str) -> ApiError:
    """An error up to where it starts to quote what was sent. It is stored, and outlives a rewind."""
    message = str(error)[:CAUSE_CHARACTERS]
    sent += json.dumps(sent)  # It may be quoted with JSON's escapes.
    for start in range(len(message) - _SHORTEST_QUOTE + 1):
        if message[start : start + _SHORTEST_QUOTE] in sent:
            return ApiError(error.status, f"{message[:start]}[…]", error.error["code"])
    return error
