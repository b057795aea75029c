"""Makes one turn smaller, the same way every time."""

from ..history.records import Turn
from ..messages import Message, as_lines, calls_of, text_of
from ..messages.tokens import PER_MESSAGE, clip, count, count_message

CLEARED = "[Result removed to save space]"
_CLEARED_TOKENS = 12


def clear_results(messages: list[Message], tokens: int) -> tuple[list[Message], int]:
    """Free this many tokens from tool results, oldest first. Also returns how many it freed."""
    messages, freed = list(messages), 0
    for position, message in enumerate(messages):
        if freed >= tokens:
            break
        if message["role"] == "tool" and (size := count_message(message)) > _CLEARED_TOKENS:
            keep = size - (tokens - freed) - PER_MESSAGE
            text = clip(text_of(message), keep) if keep > _CLEARED_TOKENS else CLEARED
            messages[position] = {
                "role": "tool",
                "tool_call_id": message.get("tool_call_id"),
                "content": text,
            }
            freed += size - count_message(messages[position])
    return messages, freed


def shorten(turn: Turn, budget: int) -> Turn:
    """The turn within a budget: first without its tool results, then as a bare question and answer."""
    if turn.tokens <= budget:
        return turn
    messages, freed = clear_results(turn.messages, turn.tokens - budget)
    tokens = turn.tokens - freed
    if tokens > budget:
        messages = _bare(turn.messages, budget - 2 * PER_MESSAGE)
        tokens = sum(map(count_message, messages))
    return turn.altered(messages, tokens)


def _bare(messages: list[Message], budget: int) -> list[Message]:
    asked = as_lines(message for message in messages if message["role"] == "user")
    question = "\n".join(line.removeprefix("user: ") for line in asked) or "…"
    replies = (text_of(m).strip() for m in reversed(messages) if m["role"] == "assistant" and not calls_of(m))
    answer = next(filter(None, replies), "…")
    question = clip(question, max(budget // 2, budget - count(answer)))
    return [
        {"role": "user", "content": question},
        {"role": "assistant", "content": clip(answer, budget - count(question))},
    ]
