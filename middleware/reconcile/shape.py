"""How messages are compared. Clients reshape what they resend, so only the essentials count."""

from collections.abc import Container, Hashable

from ..history.records import Turn
from ..messages import (
    INTERRUPTED,
    MODEL,
    Message,
    bare_id,
    calls_of,
    is_blank,
    media_of,
    signature_of,
    text_of,
)

Round = list[Message]  # A reply and the results that follow it.
Words = tuple[str, tuple[Hashable, ...]]


def words_of(messages: list[Message]) -> Words:
    """The text and the media of a question or a tool result."""
    text = "\n".join([text_of(message).strip() for message in messages])
    return text, tuple([_identity(part) for message in messages for part in media_of(message)])


def _identity(part: Message) -> str:
    inner = part.get(part["type"])
    return str(inner.get("url", inner) if isinstance(inner, dict) else inner)


def reply_key(message: Message) -> Hashable:
    """A reply's calls, or else its text without any <think> block. A result stands for its call."""
    if message["role"] != "assistant":
        return (bare_id(message.get("tool_call_id")),)
    if calls := calls_of(message):
        return tuple([(bare_id(call.get("id")), signature_of(call)[0]) for call in calls])
    text = text_of(message)
    if "</think>" in text:
        text = "".join([piece.partition("<think>")[0].strip() for piece in text.split("</think>")])
    return text.strip()


def is_void(reply: Message) -> bool:
    """Whether a client may well leave this reply out, or send it back empty."""
    return is_blank(reply) or INTERRUPTED in reply or bool(reply.get("refusal"))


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


class Stored(Shape):
    """A stored turn, indexed by all that a client's reply may match."""

    def __init__(self, messages: list[Message]) -> None:
        super().__init__(messages)
        self.answered = any(MODEL in round[0] for round in self.rounds)
        self.finished = self.answered and MODEL in messages[-1] and not calls_of(messages[-1])
        self.void = not self.rounds or is_void(self.rounds[-1][0])
        self.index: dict[Hashable, list[int]] = {}
        for position, (key, (reply, *_)) in enumerate(zip(self.keys, self.rounds, strict=True)):
            results = [(bare_id(call.get("id")),) for call in calls_of(reply)]
            for alias in {key, *results, *[""] * is_void(reply)}:
                self.index.setdefault(alias, []).append(position)

    @staticmethod
    def of(turn: Turn) -> "Stored":
        if "shape" not in turn.derived:
            turn.derived["shape"] = Stored(turn.messages)
        shape: Stored = turn.derived["shape"]
        return shape

    def wrote(self, key: Hashable) -> bool:
        return any(MODEL in self.rounds[place][0] for place in self.find(key))

    def find(self, key: Hashable) -> list[int]:
        """The rounds that match a reply. An interrupted one matches by prefix."""
        if key in self.index or not (self.rounds and INTERRUPTED in self.rounds[-1][0]):
            return self.index.get(key, [])
        ours = str(self.keys[-1])
        return (
            [len(self.rounds) - 1]
            if isinstance(key, str) and (ours.startswith(key) or key.startswith(ours))
            else []
        )


def split(messages: list[Message], limit: int, unanswered: Container[str]) -> list[Shape]:
    """The last `limit` turns of a request.

    Consecutive user messages are one question, unless the reply between them is one that clients drop.
    """
    turns: list[Shape] = []
    end = len(messages)
    for start in range(end - 1, -1, -1):
        if len(turns) == limit:
            break
        previous = messages[start - 1]
        if start == 0 or (
            messages[start]["role"] == "user"
            and (previous["role"] != "user" or text_of(previous) in unanswered)
        ):
            turns.append(Shape(messages[start:end]))
            end = start
    return turns[::-1]
