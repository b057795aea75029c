"""A turn as it is compared. Clients reshape what they resend, so only the essentials count."""

from collections.abc import Hashable
from functools import cached_property

from ..history.records import Turn
from ..messages import (
    ERASED,
    INTERRUPTED,
    MODEL,
    PREFILL,
    Message,
    calls_of,
    is_blank,
    media_of,
    short_id,
    signature_of,
    text_of,
)
from ..messages.likeness import DISTINCTIVE

Round = list[Message]  # A reply, and all that follows it before the next.
Words = tuple[str, tuple[Hashable, ...]]  # Text, and what identifies each piece of media.


def words_of(messages: list[Message]) -> Words:
    text = "\n".join([text_of(message).strip() for message in messages])
    return text, tuple([_identity(part) for message in messages for part in media_of(message)])


def _identity(part: Message) -> str:
    source = part.get(part["type"])
    return str(source.get("url", source) if isinstance(source, dict) else source)


def reply_key(message: Message) -> Hashable:
    """What identifies a reply: its calls, or else its text without any <think> block, or else its sound.

    A result stands for the reply that called for it.
    """
    if message["role"] != "assistant":
        return (message.get("tool_call_id") or "",)
    if calls := calls_of(message):
        return tuple([(call.get("id") or "", signature_of(call)[0]) for call in calls])
    text = text_of(message)
    if "</think>" in text:
        text = "".join([piece.partition("<think>")[0].strip() for piece in text.split("</think>")])
    return text.strip() or _audio_id(message)


def is_distinctive(key: Hashable) -> bool:
    """Whether two replies with this key are unlikely to be different replies."""
    return not isinstance(key, str) or len(key) >= DISTINCTIVE


def is_void(round: Round) -> bool:
    """Whether a client may well leave this round out, or send its reply back empty."""
    reply = round[0]
    if calls_of(reply):
        return len(round) == 1
    return is_blank(reply) or INTERRUPTED in reply or bool(reply.get("refusal"))


def _audio_id(reply: Message) -> str:
    return str((reply.get("audio") or {}).get("id") or "")


class Shape:
    """A turn, or the end of one, as its question and its rounds."""

    def __init__(self, messages: list[Message]) -> None:
        self.messages = messages
        self.question: list[Message] = []
        self.rounds: list[Round] = []
        for message in messages:
            if not self.rounds and message["role"] == "user":
                self.question.append(message)
            elif not self.rounds or message["role"] == "assistant":
                self.rounds.append([message])
            else:
                self.rounds[-1].append(message)
        self.words = words_of(self.question)
        self.keys = [reply_key(round[0]) for round in self.rounds]
        self.last_key = next(filter(None, reversed(self.keys)), "")

    @cached_property
    def asked_in_order(self) -> list[Words]:
        """The words of each of the question's messages."""
        return [words_of([message]) for message in self.question]

    @cached_property
    def asked(self) -> set[Words]:
        return set(self.asked_in_order)


class Stored(Shape):
    """A stored turn, indexed by every key under which a client may resend its replies."""

    def __init__(self, messages: list[Message]) -> None:
        super().__init__(messages)
        self.answered = any(MODEL in round[0] for round in self.rounds)  # By us, and not by the client.
        self.finished = MODEL in messages[-1] and not calls_of(messages[-1])
        self.void = not self.rounds or is_void(self.rounds[-1])
        self.erased_question = [message for message in self.question if ERASED in message]
        self.erased_reply = [round[0] for round in self.rounds[-1:] if ERASED in round[0]]
        self.is_obscured = bool(self.erased_question or self.erased_reply)  # What identifies it is gone.
        self.index: dict[Hashable, list[int]] = {}
        for position, (key, round) in enumerate(zip(self.keys, self.rounds, strict=True)):
            for alias in {key, *_aliases(round)}:
                self.index.setdefault(alias, []).append(position)

    @staticmethod
    def of(turn: Turn) -> "Stored":
        if Stored not in turn.derived:
            turn.derived[Stored] = Stored(turn.messages)
        shape: Stored = turn.derived[Stored]
        return shape

    def find(self, key: Hashable) -> list[int]:
        """The positions of the rounds that match a reply. An interrupted one matches by its start."""
        if key in self.index:
            return self.index[key]
        if isinstance(key, str) and self.rounds and INTERRUPTED in self.rounds[-1][0]:
            ours = str(self.keys[-1])
            if ours.startswith(key) or key.startswith(ours):
                return [len(self.rounds) - 1]
        return []

    def ends_with(self, key: Hashable) -> bool:
        """Whether a reply, or a result, is of the last round."""
        return len(self.rounds) - 1 in self.find(key)

    def wrote(self, key: Hashable) -> bool:
        """Whether a reply is one that a model gave through us."""
        return any(MODEL in self.rounds[position][0] for position in self.find(key))


def _aliases(round: Round) -> list[Hashable]:
    reply = round[0]
    aliases: list[Hashable] = []
    if calls := calls_of(reply):
        for call in calls:
            call_id = call.get("id") or ""
            aliases.append((call_id,))
            if "__" in call_id:
                aliases.append((short_id(call_id),))
        if len(aliases) > len(calls):
            aliases.append(tuple([(short_id(call.get("id")), signature_of(call)[0]) for call in calls]))
        return aliases
    if is_void(round):
        aliases.append("")
    if PREFILL in reply:
        aliases.append(text_of(reply)[reply[PREFILL] :].strip())
    if audio_id := _audio_id(reply):
        aliases.append(audio_id)
    return aliases
