"""Content blocks, in the forms of OpenAI, Anthropic, LangChain and Ollama, to the parts of a chat message."""

from typing import Any

from middleware.support import Json

# In chat's own form, a part holds its media under the name of its type.
_CHAT_MEDIA = ("image_url", "input_audio", "file", "video_url", "audio_url")
# How each format's first bytes look in base64.
_IMAGE_TYPES = {"iVBORw0KGg": "png", "/9j/": "jpeg", "R0lGOD": "gif", "UklGR": "webp"}


def unusable(what: str) -> ValueError:
    """The refusal of something that could be stored, but that no model would ever be given."""
    return ValueError(f"{what} would never reach a model. Remove it, or put its content in a text part")


def describe(block: Json) -> str:
    """A block as an error names it: by its type, or else by its keys."""
    name = block.get("type") or ", ".join(block)
    return f"The `{str(name)[:60]}` block"


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def to_parts(content: Any) -> list[Json]:
    """A text, a block or a list of them, as parts. Raises ValueError for a block that has no such form."""
    match content:
        case None | "":
            return []
        case str():
            return [text_part(content)]
        case list():
            return [part for block in content for part in to_parts(block)]
        case {"type": "document", "source": dict()}:
            return _document(content)
        case dict():
            return [_part(content)]
    raise ValueError("Expected a content block, which is a JSON object")


def picture_part(image: Any) -> Json:
    """An entry of Ollama's `images`, which is base64 with no media type."""
    if isinstance(image, dict):
        return picture_part(image["value"]) if "value" in image else _part(image)
    if isinstance(image, str):
        if image.startswith(("data:", "http://", "https://")):
            return _image(image)
        data = "".join(image.split())
        for start, kind in _IMAGE_TYPES.items():
            if data.startswith(start):
                return _image(_data_url(f"image/{kind}", data))
    raise ValueError("`images` takes URLs, or PNG, JPEG, GIF or WebP pictures in base64, and no file names")


def _part(block: Json) -> Json:
    match block:
        case {"type": "text" | "input_text" | "output_text" | "text-plain", "text": str(text)}:
            return text_part(text)
        case {"type": "refusal", "refusal": str()}:
            return block
        case {"type": "image_url", "image_url": str(url)}:
            return _image(url)
        case {"type": str(kind)} if kind in _CHAT_MEDIA and isinstance(block.get(kind), dict):
            return block

        # The Responses API
        case {"type": "input_image", "image_url": str(url), "detail": "low" | "high" as detail}:
            return _image(url, detail=detail)
        case {"type": "input_image", "image_url": str(url)}:
            return _image(url)
        case {"type": "input_file", "file_data": str(data)}:
            return file_part(data, block.get("filename"))
        case {"type": "input_file" | "file", "file_id": str(id)}:
            return {"type": "file", "file": {"file_id": id}}

        # Anthropic
        case {"type": "image", "source": {"media_type": str(media_type), "data": str(data)}}:
            return _image(_data_url(media_type, data))
        case {"type": "image", "source": {"url": str(url)}}:
            return _image(url)

        # LangChain
        case {"source_type": "base64", "data": data, **rest}:
            return _part(rest | {"base64": data})
        case {"type": "image", "url": str(url)}:
            return _image(url)
        case {"type": "image", "base64": str(data), "mime_type": str(media_type)}:
            return _image(_data_url(media_type, data))
        case {"type": "audio", "base64": str(data), "mime_type": str(media_type)}:
            audio = {"data": data, "format": media_type.rpartition("/")[2]}
            return {"type": "input_audio", "input_audio": audio}
        case {"type": "file", "base64": str(data), "mime_type": str(media_type)}:
            return file_part(_data_url(media_type, data), block.get("filename"))
        case {"type": "file", "source_type": "id", "id": str(id)}:
            return {"type": "file", "file": {"file_id": id}}
    raise unusable(f"{describe(block)}, in this form,")


def _document(block: Json) -> list[Json]:
    """Anthropic's document, whose title and context the model also reads."""
    title, context = block.get("title"), block.get("context")
    match block["source"]:
        case {"type": "base64", "media_type": str(media_type), "data": str(data)}:
            return [*to_parts(context), file_part(_data_url(media_type, data), title)]
        case {"type": "text", "data": content} | {"type": "content", "content": content}:
            return to_parts([title, context, content])
    raise unusable("A `document` block that only refers to its file")


def _image(url: str, **options: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url, **options}}


def file_part(data_url: str, name: str | None) -> Json:
    return {"type": "file", "file": {"file_data": data_url, "filename": name or "file"}}


def _data_url(media_type: str, data: str) -> str:
    return f"data:{media_type};base64,{data}"
