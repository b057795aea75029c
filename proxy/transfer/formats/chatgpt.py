"""ChatGPT's export. A conversation is a tree of nodes, and `current_node` ends the branch on screen."""

import re
from typing import Any

from msgspec import Struct, convert

from middleware.support import Json

from ..messages import text_part
from .chat import Chat

# Private-use characters mark where the page shows a citation or a widget, and the words that it is about.
_MARK = re.compile("\ue200.*?\ue201|[\ue203\ue204\ue206]")
_CITATION = re.compile(r"\ue202turn\d")  # It points to something that a tool found.
# The fields in which tools, voice chats and custom instructions keep their words.
_TEXT_FIELDS = ("title", "url", "summary", "result", "text", "user_profile", "user_instructions")
_INSTRUCTIONS = ("user_editable_context", "model_editable_context")
_WORDED = (
    *("code", "execution_output", "system_error", "audio_transcription", "user_editable_context"),
    *("tether_quote", "tether_browsing_display", "tether_browsing_code", "sonic_webpage"),
)


class _Author(Struct):
    role: str
    name: str | None = None


class _Attachment(Struct):
    id: str | None = None
    name: str | None = None


class _Reference(Struct):
    matched_text: str | None = None
    alt: str | None = None  # What stands for it in Markdown.


class _Output(Struct):
    image_url: str | None = None


class _Run(Struct):
    messages: list[_Output] | None = None


class _Metadata(Struct):
    aggregate_result: _Run | None = None  # Of the code interpreter. Only this has its charts.
    attachments: list[_Attachment] | None = None
    content_references: list[_Reference] | None = None
    user_context_message_data: dict[str, str | None] | None = None


class _Message(Struct):
    author: _Author
    content: Json
    create_time: Any = None
    recipient: str | None = None
    metadata: _Metadata | None = None


class _Node(Struct):
    message: _Message | None = None
    parent: str | None = None


class _Conversation(Struct):
    mapping: dict[str, _Node]
    current_node: str | None = None
    conversation_id: str | None = None
    id: str | None = None
    title: str | None = None
    create_time: Any = None
    update_time: Any = None


def recognises(item: Json) -> bool:
    return "mapping" in item


def read(item: Json, chat: Chat) -> None:
    saved = convert(item, _Conversation)
    chat.describe(saved.conversation_id or saved.id, saved.create_time, saved.update_time, title=saved.title)
    for id in chat.branch({id: node.parent for id, node in saved.mapping.items()}, saved.current_node):
        if message := saved.mapping[id].message:
            chat.date(message.create_time)
            _read_message(message, message.metadata or _Metadata(), chat)


def _read_message(message: _Message, metadata: _Metadata, chat: Chat) -> None:
    match message.content:
        case {"content_type": "thoughts", "thoughts": thoughts}:
            for thought in convert(thoughts, list[Json]):
                chat.think(_join(thought, "summary", "content"))
            return
        case {"content_type": "reasoning_recap"}:  # Only a caption: "Thought for 5 seconds".
            return

    role = message.author.role
    unseen = {file.id or file.name or "": file.name or "file" for file in metadata.attachments or ()}
    parts = _parts(message.content, unseen, chat)
    parts += [chat.attachment(name, id=id) for id, name in unseen.items()]
    if role == "system" or message.content.get("content_type") in _INSTRUCTIONS:
        instructions = metadata.user_context_message_data or {}  # Where older exports have them.
        chat.say("system", _words(parts) or _join(instructions, *instructions))
    elif role == "tool":
        chat.result(message.author.name, parts + _charts(metadata.aggregate_result or _Run(), chat))
    elif role != "assistant":
        chat.say(role, parts)
    elif message.recipient in (None, "all"):
        chat.say(role, [_unmarked(part, metadata, chat) for part in parts])
    else:
        chat.call(message.recipient or "", _words(parts))


def _parts(content: Any, unseen: dict[str, str], chat: Chat) -> list[Json]:
    """`unseen` has the names of the message's attachments, by id. Those that are met here are removed."""
    match content:
        case None:
            return []
        case str():
            return [text_part(content)]
        case {"parts": list(pieces)}:
            return [part for piece in pieces for part in _parts(piece, unseen, chat)]
        case {"content_type": "image_asset_pointer", "asset_pointer": str(pointer)}:
            id = _file_id(pointer)
            return [chat.attachment(unseen.pop(id, "picture"), id=id)]
        case {"content_type": "model_editable_context"}:
            return [text_part(_join(content, "model_set_context"))]
        case {"content_type": kind} if kind in _WORDED:
            return [text_part(_join(content, *_TEXT_FIELDS))]
    chat.leave_out_kind(convert(content, Json).get("content_type"))
    return []


def _charts(run: _Run, chat: Chat) -> list[Json]:
    pointers = [output.image_url for output in run.messages or () if output.image_url]
    return [chat.attachment("chart", id=_file_id(pointer)) for pointer in pointers]


def _file_id(pointer: str) -> str:
    """`file-abc`, from `file-service://file-abc`."""
    return pointer.rpartition("/")[2]


def _unmarked(part: Json, metadata: _Metadata, chat: Chat) -> Json:
    """A part of a reply, with links and names in place of the page's marks."""

    def replace(mark: re.Match[str]) -> str:
        for reference in metadata.content_references or ():
            if reference.matched_text == mark[0] and reference.alt:
                return reference.alt
        if _CITATION.search(mark[0]):
            chat.leave_out("citations")
            return ""
        return mark[0][1:-1].replace("\ue202", " ")

    return text_part(_MARK.sub(replace, part["text"])) if "text" in part else part


def _join(content: Json, *fields: str) -> str:
    return "\n".join(
        content[field] for field in fields if content.get(field) and isinstance(content[field], str)
    )


def _words(parts: list[Json]) -> str:
    return "\n".join(part["text"] for part in parts if part.get("text"))
