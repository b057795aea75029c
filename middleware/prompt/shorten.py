"""Makes one turn smaller, the same way every time."""

from ..history.records import Turn
from ..messages import SYSTEM_ROLES, Message, calls_of, said_in, spoken_text, text_of
from ..messages.tokens import PER_MESSAGE, clip, count, count_message

LEAST = 64  # Tokens that the newest turn of history keeps, however full the context window is.
CLEARED = "[Result removed to save space]"
_CLEARED_TOKENS = 12


def clear_results(messages: list[Message], tokens: int) -> tuple[list[Message], int]:
    """Free this many tokens from tool results and what came with them, oldest first. Also says how many."""
    messages = list(messages)
    freed = 0
    follows_result = False
    for position, message in enumerate(messages):
        if freed >= tokens:
            break
        role = message["role"]
        follows_result = role == "tool" or (follows_result and role != "assistant")
        is_clearable = role == "tool" or (follows_result and role == "user" and position < len(messages) - 1)
        if is_clearable and (size := count_message(message)) > _CLEARED_TOKENS:
            messages[position] = _cleared(message, keep=size - (tokens - freed) - PER_MESSAGE)
            freed += size - count_message(messages[position])
    return messages, freed


def shorten(turn: Turn, budget: int) -> Turn:
    """The turn within a budget: first without its tool results, then as a bare question and answer."""
    if turn.tokens <= budget:
        return turn
    shorter = _within(turn, budget)
    shorter.is_shortened = True
    return shorter


def _within(turn: Turn, budget: int) -> Turn:
    messages, freed = clear_results(turn.messages, turn.tokens - budget)
    if turn.tokens - freed <= budget:
        return turn.altered(messages, turn.tokens - freed)
    bare = _bare(turn.messages, budget - 2 * PER_MESSAGE)
    asides = [message for message in turn.messages if message["role"] in SYSTEM_ROLES]
    return turn.altered(asides + bare, sum(map(count_message, bare)))


def shorten_preamble(turns: list[Turn], budget: int) -> list[Turn]:
    """The last of a preamble's turns that are within a budget, or else the very last, shortened."""
    while len(turns) > 1 and sum(turn.tokens for turn in turns) > budget:
        asides = [message for message in turns[0].messages if message["role"] in SYSTEM_ROLES]
        turns = [turns[1].altered(asides + turns[1].messages, turns[1].tokens), *turns[2:]]
    return [shorten(turn, budget) for turn in turns]


def _cleared(message: Message, keep: int) -> Message:
    text = clip(text_of(message), keep) if keep > _CLEARED_TOKENS else ""
    cleared = {"role": message["role"], "content": text or CLEARED}
    if message["role"] == "tool":
        cleared["tool_call_id"] = message.get("tool_call_id")
    return cleared


def _bare(messages: list[Message], budget: int) -> list[Message]:
    asked = (said_in(message) for message in messages if message["role"] == "user")
    question = "\n".join(filter(None, asked)) or "…"
    replies = (message for message in reversed(messages) if message["role"] == "assistant")
    texts = (spoken_text(reply).strip() for reply in replies if not calls_of(reply))
    answer = next(filter(None, texts), "…")
    question = clip(question, max(budget // 2, budget - count(answer)))
    answer = clip(answer, budget - count(question))
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
