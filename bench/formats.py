"""A reply in each provider's wire format, with the fields that the real ones send."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec.json import encode

Json = dict[str, Any]


class Reply(NamedTuple):
    id: str
    model: str
    prompt_tokens: int
    pieces: list[str]

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Format(NamedTuple):
    whole: Callable[[Reply], Json]
    stream: Callable[[Reply], Iterator[bytes]]  # One block for each piece, and one to end.


_CREATED = 1_800_000_000


def _event(kind: str, **fields: Any) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), encode({"type": kind, **fields}))


def _usage(reply: Reply, prompt: str, output: str) -> Json:
    given, made = reply.prompt_tokens, len(reply.text) // 4
    return {f"{prompt}_tokens": given, f"{output}_tokens": made, "total_tokens": given + made}


def _completion(reply: Reply, kind: str) -> Json:
    return {
        "id": f"chatcmpl-{reply.id}",
        "object": kind,
        "created": _CREATED,
        "model": reply.model,
        "service_tier": "default",
        "system_fingerprint": "fp_560af6e559",
    }


def _chat(reply: Reply) -> Json:
    message = {"role": "assistant", "content": reply.text, "refusal": None, "annotations": []}
    return _completion(reply, "chat.completion") | {
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}],
        "usage": _usage(reply, "prompt", "completion"),
    }


def _chat_stream(reply: Reply) -> Iterator[bytes]:
    head = _completion(reply, "chat.completion.chunk")

    def chunk(delta: Json, finish: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        return b"data: %b\n\n" % encode(head | {"choices": [choice], "usage": None})

    opening = chunk({"role": "assistant", "content": "", "refusal": None})
    for piece in reply.pieces:
        yield opening + chunk({"content": piece})
        opening = b""
    usage = encode(head | {"choices": [], "usage": _usage(reply, "prompt", "completion")})
    yield chunk({}, "stop") + b"data: %b\n\ndata: [DONE]\n\n" % usage


def _response(reply: Reply) -> Json:
    part = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
    item = {"id": f"msg_{reply.id}", "type": "message", "status": "completed", "role": "assistant"}
    return {
        "id": f"resp_{reply.id}",
        "object": "response",
        "created_at": _CREATED,
        "status": "completed",
        "error": None,
        "model": reply.model,
        "output": [item | {"content": [part]}],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _usage(reply, "input", "output"),
    }


def _response_stream(reply: Reply) -> Iterator[bytes]:
    response = _response(reply)
    [item] = response["output"]
    [part] = item["content"]
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    begun = response | {"status": "in_progress", "output": [], "usage": None}
    numbers = iter(range(len(reply.pieces) + 8))

    def event(kind: str, **fields: Any) -> bytes:
        return _event(f"response.{kind}", sequence_number=next(numbers), **fields)

    opening = (
        event("created", response=begun)
        + event("in_progress", response=begun)
        + event("output_item.added", output_index=0, item=item | {"status": "in_progress", "content": []})
        + event("content_part.added", **place, part=part | {"text": ""})
    )
    for piece in reply.pieces:
        yield opening + event("output_text.delta", **place, delta=piece, logprobs=[])
        opening = b""
    yield (
        event("output_text.done", **place, text=reply.text, logprobs=[])
        + event("content_part.done", **place, part=part)
        + event("output_item.done", output_index=0, item=item)
        + event("completed", response=response)
    )


def _message(reply: Reply) -> Json:
    return {
        "id": f"msg_{reply.id}",
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": [{"type": "text", "text": reply.text}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": reply.prompt_tokens, "output_tokens": len(reply.text) // 4},
    }


def _message_stream(reply: Reply) -> Iterator[bytes]:
    message = _message(reply)
    opening = _event("message_start", message=message | {"content": [], "stop_reason": None})
    opening += _event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    for piece in reply.pieces:
        yield opening + _event("content_block_delta", index=0, delta={"type": "text_delta", "text": piece})
        opening = b""
    yield (
        _event("content_block_stop", index=0)
        + _event("message_delta", delta={"stop_reason": "end_turn"}, usage=message["usage"])
        + _event("message_stop")
    )


def _candidate(reply: Reply, text: str, **ending: str) -> Json:
    given, made = reply.prompt_tokens, len(reply.text) // 4 if ending else 0
    return {
        "candidates": [{"content": {"parts": [{"text": text}], "role": "model"}, **ending, "index": 0}],
        "usageMetadata": {
            "promptTokenCount": given,
            "candidatesTokenCount": made,
            "totalTokenCount": given + made,
            "promptTokensDetails": [{"modality": "TEXT", "tokenCount": given}],
        },
        "modelVersion": reply.model,
        "responseId": reply.id,
    }


def _gemini(reply: Reply) -> Json:
    return _candidate(reply, reply.text, finishReason="STOP")


def _gemini_stream(reply: Reply) -> Iterator[bytes]:
    for piece in reply.pieces:
        yield b"data: %b\r\n\r\n" % encode(_candidate(reply, piece))
    yield b"data: %b\r\n\r\n" % encode(_candidate(reply, "", finishReason="STOP"))


FORMATS = {  # By the last part of the request's path, but for Gemini's.
    "completions": Format(_chat, _chat_stream),
    "responses": Format(_response, _response_stream),
    "messages": Format(_message, _message_stream),
    "gemini": Format(_gemini, _gemini_stream),
}
