"""Claude's export. It lists the messages of every branch, and newer ones name their parent."""

from typing import Any

from msgspec import Struct, convert

from middleware.support import Json

from ..messages import text_part
from .chat import Chat

_NO_PARENT = "00000000-0000-4000-8000-000000000000"


class _File(Struct):
    file_name: str | None = None
    extracted_content: str | None = None


class _Block(Struct):
    type: str
    text: str | None = None
    citations: list[Any] | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: Any = None
    is_error: bool | None = None


class _Message(Struct):
    sender: str
    uuid: str | None = None
    parent_message_uuid: str | None = None
    created_at: Any = None
    text: str | None = None  # All that older exports have. In newer ones, a rendering of `content`.
    content: list[_Block] | None = None
    attachments: list[_File] | None = None
    files: list[_File] | None = None


class _Conversation(Struct):
    chat_messages: list[_Message]
    uuid: str | None = None
    name: str | None = None
    created_at: Any = None
    updated_at: Any = None
    current_leaf_message_uuid: str | None = None


def recognises(item: Json) -> bool:
    return "chat_messages" in item


def read(item: Json, chat: Chat) -> None:
    saved = convert(item, _Conversation)
    chat.describe(saved.uuid, saved.created_at, saved.updated_at, title=saved.name)
    messages = {message.uuid or str(number): message for number, message in enumerate(saved.chat_messages)}
    chat.leave_out("messages whose id comes again", len(saved.chat_messages) - len(messages))
    for id in chat.branch(_parents(messages), saved.current_leaf_message_uuid):
        chat.date(messages[id].created_at)
        _read_message(messages[id], chat)


def _parents(messages: dict[str, _Message]) -> dict[str, str | None]:
    """A message whose parent is not in the file follows the one before it."""
    parents: dict[str, str | None] = {}
    previous = None
    for id, message in messages.items():
        parent = message.parent_message_uuid
        parents[id] = parent if parent == _NO_PARENT or parent in messages else previous
        previous = id
    return parents


def _read_message(message: _Message, chat: Chat) -> None:
    role = message.sender
    parts = _attachments(message, chat)
    for block in message.content or [_Block("text", message.text)]:
        match block.type:
            case "text" | "voice_note":
                parts.append(text_part(block.text or ""))
                chat.leave_out("citations", len(block.citations or ()))
            case "thinking":
                chat.think(block.thinking or "")
            case "tool_use":
                chat.say(role, parts)
                parts = []
                chat.call(block.name or "", block.input, block.id)
            case "tool_result":
                chat.result(block.name, _result(block, chat), block.tool_use_id)
            case "token_budget":  # It holds nothing.
                pass
            case kind:
                chat.leave_out_kind(kind)
    chat.say(role, parts)


def _attachments(message: _Message, chat: Chat) -> list[Json]:
    """The export has the text of documents, and only the names of other files."""
    documents = message.attachments or []
    names = [document.file_name for document in documents]
    others = [file for file in message.files or () if file.file_name not in names]
    return [chat.attachment(file.file_name or "file", file.extracted_content) for file in documents + others]


def _result(block: _Block, chat: Chat) -> list[Json]:
    texts = ["[Error]"] if block.is_error else []
    pieces = [{"text": block.content}] if isinstance(block.content, str) else block.content
    for piece in convert(pieces or [], list[Json]):
        if "text" in piece or "url" in piece:  # A page that a search found has all three.
            texts.append("\n".join(str(piece[name]) for name in ("title", "url", "text") if piece.get(name)))
        else:
            chat.leave_out_kind(piece.get("type"))
    return list(map(text_part, texts))
