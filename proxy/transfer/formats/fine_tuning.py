"""A fine-tuning file: each line holds messages as a request does, and perhaps a better and a worse reply."""

from middleware.support import Json

from . import request
from .chat import Chat

_MEDIA = ("image", "images", "video", "videos", "audio", "audios")  # Names of files that lie elsewhere.

recognises = request.recognises


def read(item: Json, chat: Chat) -> None:
    if isinstance(item.get("input"), dict):  # OpenAI's form for tuning by preference.
        item = item | {"input": [], "output": item.get("preferred_output", [])} | item["input"]
    request.read({name: value for name, value in item.items() if name not in _MEDIA}, chat)
    leave_out_extras(item, chat)


def leave_out_extras(item: Json, chat: Chat) -> None:
    """Counts what data sets keep beside a conversation."""
    if item.get("rejected") or item.get("non_preferred_output"):
        chat.leave_out("messages on other branches")
    if item.get("tools") not in (None, "", "[]", []) or item.get("functions"):
        chat.leave_out("lists of tool definitions")
    for media in filter(None, map(item.get, _MEDIA)):
        chat.leave_out("attachments that are not in the file", len(media) if isinstance(media, list) else 1)
