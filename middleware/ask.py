"""Our own requests to a model, sent the same way as a client's."""

from collections.abc import Awaitable, Callable

from starlette.types import Message as Event

from .call import Call, Forward, Profile
from .errors import ApiError
from .messages import text_of
from .support.json import Json
from .wire.chat import CHAT
from .wire.chat.reply import ChatAssembler

Ask = Callable[[Json], Awaitable[str]]
"""Sends a chat request to the summariser. Returns its complete answer, or raises ApiError."""


async def ask_model(forward: Forward, profile: Profile, model: str, request: Json) -> str:
    """An `Ask`, once the first three arguments are bound."""
    chunks: list[bytes] = []

    async def collect(event: Event) -> None:
        chunks.append(event.get("body", b""))

    await forward(
        Call(CHAT, {"model": model, **request}, profile._replace(system=None), profile.target), collect
    )
    assembler = ChatAssembler()
    assembler.read(b"".join(chunks))
    reply = assembler.reply()
    text = text_of(reply).rpartition("</think>")[2].strip()
    if not text or reply.get("refusal") or assembler.finish_reason not in ("stop", None):
        raise ApiError(502, "The summary was empty, refused or cut off.", "empty_or_cut_off")
    return text
