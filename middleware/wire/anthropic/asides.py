"""Anthropic takes a system message in mid-list only between a question and its reply, and only one there.

The system messages of turns that were cut lose that place, and so move on to the next.
"""

from itertools import groupby

from ...support import Json
from .writing import as_blocks


def after_questions(messages: list[Json]) -> list[Json]:
    """Written messages, with each system message after the user's messages that follow it."""
    last_question = max((at for at, message in enumerate(messages) if message["role"] == "user"), default=0)
    placed: list[Json] = []
    for _, group in groupby(enumerate(messages), lambda pair: pair[1]["role"] == "assistant"):
        stretch = dict(group)  # Replies, or what stands between two, by position.
        roles = [message["role"] for message in stretch.values()]
        if "system" not in roles or "user" not in roles[roles.index("system") :]:
            placed += stretch.values()
            continue
        shown = [message for at, message in stretch.items() if not (at < last_question and _clears(message))]
        placed += [message for message in shown if message["role"] == "user"]
        if asides := [message for message in shown if message["role"] == "system"]:
            placed.append(_joined(asides))
    return placed


def _clears(message: Json) -> bool:
    """Whether the model stops seeing this message once a user's follows it."""
    return message["role"] == "system" and message.get("clear_at") == "next_user_message"


def _joined(asides: list[Json]) -> Json:
    fields = {name: value for aside in asides for name, value in aside.items() if name != "clear_at"}
    return fields | {"content": [block for aside in asides for block in as_blocks(aside["content"])]}
