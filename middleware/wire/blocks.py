"""Anthropic's content blocks as chat's content parts, and back. Each way gives the nearest that it can."""

from ..messages import BLOCKS, SYSTEM_ROLES, Message, is_text, text_of
from ..support import Json

THINKING = ("thinking", "redacted_thinking")

_UNTITLED = "document.pdf"  # OpenAI refuses a file that has no name.


def parts_of(block: Json) -> list[Json]:
    """A block of a question or of a tool's result, as parts."""
    kind = block["type"]
    source = block.get("source")
    if kind == "text":
        return [_text(block.get("text") or "")]
    if kind == "search_result":
        return [_text(f"{block.get('title')} ({source})"), *_inner_parts(block.get("content"))]
    if kind in ("image", "document") and isinstance(source, dict):
        return _media_parts(block, source)
    return [_placeholder(kind, block.get("tool_name"))]


def block_of(part: Json) -> Json:
    """A part of a question, as a block."""
    kind = part["type"]
    inner = part.get(kind)
    if is_text(part):
        return _text(inner or "")
    if kind == "image_url":
        url = inner.get("url") if isinstance(inner, dict) else inner
        return {"type": "image", "source": _source(str(url))}
    if kind == "file" and isinstance(inner, dict) and inner.get("file_data"):
        document = {"type": "document", "source": _source(str(inner["file_data"]))}
        if inner.get("filename", _UNTITLED) != _UNTITLED:
            document["title"] = inner["filename"]
        return document
    if "source" in part:  # A chat client wrote Anthropic's own block.
        return part
    return _placeholder(kind)


def without_blocks(messages: list[Message]) -> list[Message]:
    """Messages for an API that has no blocks.

    There a result is only text, so it says if it is an error, and its media follow in a user message.
    And a system message with no words, which only changes Anthropic's settings, is left out.
    """
    adapted: list[Message] = []
    media: list[Json] = []
    for message in messages:
        if media and message["role"] != "tool":
            adapted.append({"role": "user", "content": media})
            media = []
        if BLOCKS in message:
            if message["role"] == "tool":
                media += media_in_result(message)
                message = _saying_if_failed(message)
            elif message["role"] in SYSTEM_ROLES and not text_of(message):
                continue
        adapted.append(message)
    if media:
        adapted.append({"role": "user", "content": media})
    return adapted


def _saying_if_failed(result: Message) -> Message:
    if not any(block.get("is_error") for block in result[BLOCKS]):
        return result
    return result | {"content": f"[Error]\n{text_of(result)}"}


def media_in_result(result: Message) -> list[Json]:
    parts = [part for block in result[BLOCKS] for part in _inner_parts(block.get("content"))]
    return [part for part in parts if not is_text(part)]


def text_of_result(block: Json) -> str:
    """The words of a `tool_result` block, with a placeholder for each piece of media."""
    lines = [
        part["text"] if is_text(part) else f"[{part['type'].removesuffix('_url')}]"
        for part in _inner_parts(block.get("content"))
    ]
    return "\n".join(lines)


def _inner_parts(content: object) -> list[Json]:
    if isinstance(content, str):
        return [_text(content)]
    if not isinstance(content, list):
        return []
    blocks = [block for block in content if isinstance(block, dict) and isinstance(block.get("type"), str)]
    return [part for block in blocks for part in parts_of(block)]


def _media_parts(block: Json, source: Json) -> list[Json]:
    is_image = block["type"] == "image"
    match source.get("type"):
        case "base64":
            url = f"data:{source.get('media_type')};base64,{source.get('data')}"
            if is_image:
                return [{"type": "image_url", "image_url": {"url": url}}]
            return [{"type": "file", "file": {"filename": block.get("title") or _UNTITLED, "file_data": url}}]
        case "url" if is_image:
            return [{"type": "image_url", "image_url": {"url": str(source.get("url"))}}]
        case "text" | "content":
            labels = [_text(str(block[key])) for key in ("title", "context") if block.get(key)]
            return labels + _inner_parts(source.get("data") or source.get("content"))
    return [_placeholder(block["type"], source.get("url"))]


def _source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    header, _, data = url.partition(",")
    return {"type": "base64", "media_type": header.removeprefix("data:").partition(";")[0], "data": data}


def _placeholder(kind: str, name: object = None) -> Json:
    return _text(f"[{kind}: {name}]" if name else f"[{kind}]")


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
