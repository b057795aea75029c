"""A model that only describes the prompt that it was given, for trying policies without a provider."""

import secrets
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from middleware.call import Call
from middleware.errors import ApiError
from middleware.messages import Message, as_lines
from middleware.support.json import Json, dumps, loads
from middleware.wire import sse
from middleware.wire.responses import input_items
from middleware.wire.responses.items import to_messages

from .base import Answer, Upstream

_SHOWN = 40


class Echo:
    @asynccontextmanager
    async def open(self, upstream: Upstream, call: Call) -> AsyncIterator[Answer]:
        body = loads(await call.encode())
        if call.dialect.name == "chat":
            whole, events = _chat(describe(body["messages"]))
        elif call.dialect.name == "responses":
            system = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
            whole, events = _response(describe(system + to_messages(input_items(body))))
        else:
            raise ApiError(400, "The echo model has no embeddings.", "unsupported")

        async def read() -> bytes:
            return next(events, b"")

        yield Answer(await read(), read) if body.get("stream") else Answer(dumps(whole))


def describe(messages: list[Message]) -> str:
    """Earlier replies are not quoted: they quote turns that the policy may since have dropped."""
    lines = []
    for message in messages if len(messages) <= _SHOWN else messages[:4] + messages[4 - _SHOWN :]:
        line = "assistant: …" if message["role"] == "assistant" else "".join(as_lines([message]))
        lines.append(" ".join(line[:200].split()) + "…" * (len(line) > 200))
    if len(messages) > _SHOWN:
        lines.insert(4, f"({len(messages) - _SHOWN} more)")
    return "\n".join([f"I received {len(messages)} message{'s' * (len(messages) != 1)}:", *lines])


def _chat(text: str) -> tuple[Json, Iterator[bytes]]:
    head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": "echo"}

    def chunk(delta: Json, finish: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return sse.event(head | {"object": "chat.completion.chunk", "choices": [choice]})

    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    lines = [chunk({"content": line}) for line in text.splitlines(keepends=True)]
    events = [chunk({"role": "assistant"}), *lines, chunk({}, "stop"), sse.DONE]
    return head | {"object": "chat.completion", "choices": [choice]}, iter(events)


def _response(text: str) -> tuple[Json, Iterator[bytes]]:
    name = secrets.token_hex(12)
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {
        "type": "message",
        "id": f"msg_{name}",
        "role": "assistant",
        "status": "completed",
        "content": [part],
    }
    whole: Json = {
        "id": f"resp_{name}",
        "object": "response",
        "created_at": int(time.time()),
        "model": "echo",
    }
    whole |= {
        "status": "completed",
        "output": [item],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    whole["usage"] = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
    at: Json = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    steps: list[tuple[str, Json]] = [
        ("created", {"response": whole | {"status": "in_progress", "output": []}}),
        ("output_item.added", {"output_index": 0, "item": item | {"status": "in_progress", "content": []}}),
        ("content_part.added", at | {"part": part | {"text": ""}}),
        ("output_text.delta", at | {"delta": text, "logprobs": []}),
        ("output_text.done", at | {"text": text, "logprobs": []}),
        ("content_part.done", at | {"part": part}),
        ("output_item.done", {"output_index": 0, "item": item}),
        ("completed", {"response": whole}),
    ]
    return whole, (
        sse.event({"type": f"response.{kind}", "sequence_number": number, **fields}, f"response.{kind}")
        for number, (kind, fields) in enumerate(steps)
    )
