"""Chat Completions, as a client speaks it to us."""

import secrets
import time
from collections.abc import Iterator, Mapping

from ...errors import ApiError
from ...messages import Message, is_public, public
from ...support import Json
from .. import sse
from ..formats import Inbound, check_count, conform
from .outbound import CHAT_OUT
from .schema import ChatRequest, spell_arguments


class ChatIn(Inbound):
    path = CHAT_OUT.path
    outbound = CHAT_OUT

    def check(self, body: Json) -> None:
        check_count(body.get("messages"))
        try:
            conform(body, ChatRequest)
        except ApiError:
            if not spell_arguments(body.get("messages")):
                raise
            conform(body, ChatRequest)

    def read(self, body: Json, items: Mapping[str, Json], isolate_as: str | None = None) -> list[Message]:
        messages: list[Message] = body["messages"]
        return messages if is_public(messages) else [public(message) for message in messages]

    def gets_usage_late(self, body: Json) -> bool:
        return bool((body.get("stream_options") or {}).get("include_usage"))

    def write_reply(self, text: str, model: str) -> tuple[Json, Iterator[bytes]]:
        common = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model}

        def chunk(delta: Json, finish_reason: str | None = None) -> bytes:
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            return sse.event(common | {"object": "chat.completion.chunk", "choices": [choice]})

        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        lines = [chunk({"content": line}) for line in text.splitlines(keepends=True)]
        events = [chunk({"role": "assistant"}), *lines, chunk({}, "stop"), sse.DONE]
        return common | {"object": "chat.completion", "choices": [choice]}, iter(events)

    def error_event(self, error: ApiError) -> bytes:
        return sse.event({"error": error.error})


CHAT_IN = ChatIn()
