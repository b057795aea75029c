"""The formats that `import` reads, one to a file.

`FORMATS` are those whose items are conversations. `backscroll` reads an export of ours, and `request` the
messages of a single conversation.
"""

from typing import Any, Protocol

from middleware.support import Json

from . import chatgpt, claude, fine_tuning, open_webui, sharegpt
from .chat import Chat


class Format(Protocol):
    """A module of this folder."""

    def recognises(self, item: Json) -> bool: ...

    def read(self, item: Json, chat: Chat) -> None: ...


FORMATS: dict[str, Format] = {
    "ChatGPT": chatgpt,
    "Claude": claude,
    "Open WebUI": open_webui,
    "ShareGPT": sharegpt,
    "fine-tuning": fine_tuning,
}


def format_of(item: Any) -> str | None:
    """The first format that takes this item for one of its conversations."""
    if isinstance(item, dict):
        for name, format in FORMATS.items():
            if format.recognises(item):
                return name
    return None
