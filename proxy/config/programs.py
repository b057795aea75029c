"""The programs that `clients` can name: the headers that each sends, and what marks its side calls.

A side call is one that a program makes for its own use, under a chat's id: for a title, tags or compaction.
`routing/clients.py` applies these. Header names are in lower case.
"""

import difflib
import re
from typing import NamedTuple

from middleware.errors import ConfigError


class HeaderIsSet(NamedTuple):
    """The header is there, and is not empty."""

    header: str


class KindIsNot(NamedTuple):
    """The header is a JSON object whose `field` is set, and not to `usual`."""

    header: str
    field: str
    usual: str


class LastPromptStarts(NamedTuple):
    """The last user message, or a part of it, starts with these words."""

    words: str


class ToollessPromptStarts(NamedTuple):
    """The request has no tools, and its first user message starts with these words."""

    words: str


class ToollessOneOff(NamedTuple):
    """The request has no tools and no earlier reply, and its system prompt lacks the mark of a chat's.

    If the program drops the mark, a chat without tools is still stored whole, by its second request.
    """

    chat_mark: str


Sign = HeaderIsSet | KindIsNot | LastPromptStarts | ToollessPromptStarts | ToollessOneOff


class Program(NamedTuple):
    """How one program labels its requests."""

    chat: str  # The header with the chat's id. A request that has it comes from this program.
    parent: str | None = None  # For a sub-agent with a chat id of its own: the header with its parent's.
    agent: str | None = None  # For a sub-agent with its parent's chat id: the header that tells it apart.
    user: str | None = None
    manages_context: bool = False  # It resends its chat, and compacts it when it must.
    side_calls: tuple[Sign, ...] = ()  # Any one of these marks a side call.
    unsaved_chats: tuple[str, ...] = ()  # Globs for the ids of chats that the program itself does not keep.


PROGRAMS = {
    "claude-code": Program(
        chat="x-claude-code-session-id",
        agent="x-claude-code-agent-id",
        manages_context=True,
        side_calls=(LastPromptStarts("CRITICAL: Respond with TEXT ONLY"),),
    ),
    "codex": Program(
        chat="thread-id",
        parent="x-codex-parent-thread-id",
        manages_context=True,
        side_calls=(KindIsNot("x-codex-turn-metadata", "request_kind", usual="turn"),),
    ),
    "opencode": Program(
        chat="x-opencode-session-id",
        parent="x-opencode-parent-session-id",
        manages_context=True,
        side_calls=(ToollessPromptStarts("Generate a title for this conversation:"), ToollessOneOff("<env>")),
    ),
    "open-webui": Program(
        chat="x-openwebui-chat-id",
        user="x-openwebui-user-id",
        side_calls=(HeaderIsSet("x-openwebui-task"),),
        unsaved_chats=("temporary:*", "local:*", "local", "channel:*"),
    ),
}


def program_name(word: str) -> str:
    """The program that a word spells, in any letter case and with `_` or a space for `-`."""
    name = re.sub(r"[_ ]", "-", word.strip().lower())
    if name in PROGRAMS:
        return name
    if near := difflib.get_close_matches(name, PROGRAMS, n=1):
        remedy = f"Did you mean `{near[0]}`?"
    else:
        remedy = f"Use one of: {', '.join(PROGRAMS)}. For any other, set `identify`."
    raise ConfigError(f"clients: unknown program `{word}`. {remedy}")
