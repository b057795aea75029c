"""A fake provider that speaks OpenAI's protocols, follows a script and remembers what it was sent."""

import asyncio
import itertools
import json
from collections import deque
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

HANG, DROP = object(), object()
USAGE = {
    "prompt_tokens": 7,
    "completion_tokens": 3,
    "total_tokens": 10,
    "prompt_tokens_details": {"cached_tokens": 4},
}


@dataclass
class Raw:
    """A stream of these exact bytes. A number is a pause; HANG waits for ever; DROP cuts the connection."""

    parts: list


@dataclass
class Fail:
    status: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)
    code: str | None = None


@dataclass
class Slow:
    seconds: float
    reply: object = None


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def system(text):
    return {"role": "system", "content": text}


def calls(*ids, arguments='{"city":"Oslo"}', **fields):
    function = {"name": "weather", "arguments": arguments}
    return assistant(
        None, tool_calls=[{"id": i, "type": "function", "function": dict(function)} for i in ids], **fields
    )


def result(call_id, text="sunny"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def chunk(delta=None, finish=None, index=0, **fields):
    choices = [{"index": index, "delta": delta or {}, "finish_reason": finish}]
    body = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices}
    return f"data: {json.dumps(body | fields)}\n\n".encode()


DONE = b"data: [DONE]\n\n"


def brief(messages):
    """A transcript in a form that is easy to compare: text, `call:id` or `result:id`."""
    out = []
    for message in messages:
        if message.get("tool_calls"):
            out.append("call:" + ",".join(call["id"] for call in message["tool_calls"]))
        elif message["role"] == "tool":
            out.append("result:" + message["tool_call_id"])
        else:
            out.append(message["content"])
    return out


def check_prompt(messages):
    """What the strictest provider demands."""
    turns = [message for message in messages if message["role"] not in ("system", "developer")]
    assert turns[0]["role"] == "user", "a user message must come first"
    waiting = []
    for message in messages:
        assert not any(key.startswith("@") for key in message), "our own fields must not leak"
        if message["role"] == "tool":
            assert message["tool_call_id"] in waiting, "a result without a call"
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting, "a call without a result"
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
        assert message.get("tool_calls") != [], "an empty list of calls"
        content = message.get("content") or ""
        assert message.get("tool_calls") or (content.strip() if isinstance(content, str) else content), (
            "an empty message"
        )
        for call in message.get("tool_calls") or ():
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
    assert not waiting, "a call without a result"


class Provider:
    """Without a script it answers A1, A2 and so on, and the model `summarizer` answers S1, S2 and so on."""

    def __init__(self):
        self.script = deque()
        self.summary_script = deque()
        self.respond = None
        self.summarize = None
        self.requests = []
        self.summary_requests = []
        self.headers = []
        self.paths = []
        self.open_streams = 0
        self._ids = itertools.count(1)

    @property
    def prompt(self):
        return self.requests[-1].get("messages") or self.requests[-1]["input"]

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        body = await request.json()
        summary = body["model"] == "summarizer"
        seen, script = (
            (self.summary_requests, self.summary_script) if summary else (self.requests, self.script)
        )
        seen.append(body)
        self.headers.append(request.headers)
        self.paths.append(request.url.path)
        default = f"S{len(seen)}" if summary else f"A{len(seen)}"
        respond = self.summarize if summary else self.respond
        reply = script.popleft() if script else respond(body) if respond else default
        if isinstance(reply, Slow):
            await asyncio.sleep(reply.seconds)
            reply = default if reply.reply is None else reply.reply
        await self._response(request.url.path, body, reply)(scope, receive, send)

    def _response(self, path, body, reply):
        if isinstance(reply, Response):
            return reply
        if isinstance(reply, Fail):
            error = {"message": reply.message, "type": "provider_error", "code": reply.code, "param": None}
            return JSONResponse({"error": error}, reply.status, reply.headers)
        if isinstance(reply, Raw):
            return self._stream(reply.parts)
        if path.endswith("/embeddings"):
            data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
            return JSONResponse({"object": "list", "data": data, "model": "m", "usage": USAGE})
        message = assistant(reply) if isinstance(reply, str) else reply
        if path.endswith("/responses"):
            response = self.response_for(message)
            return self._stream(response_events(response)) if body.get("stream") else _json(response)
        name = f"c{next(self._ids)}"
        finish = "tool_calls" if message.get("tool_calls") else "stop"
        if body.get("stream"):
            usage = (
                [chunk(choices=[], usage=USAGE)]
                if (body.get("stream_options") or {}).get("include_usage")
                else []
            )
            chunks = [chunk(delta, id=name) for delta in _deltas(message)]
            return self._stream([*chunks, chunk(finish=finish, id=name), *usage, DONE])
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return _json(
            {
                "id": name,
                "object": "chat.completion",
                "created": 1,
                "model": "m",
                "choices": choices,
                "usage": USAGE,
            }
        )

    def response_for(self, message):
        """A list is taken as the output items themselves."""
        n = next(self._ids)
        output = message
        if not isinstance(message, list):
            output = []
            if thought := message.get("reasoning_content"):
                summary = [{"type": "summary_text", "text": thought}]
                output.append(
                    {"type": "reasoning", "id": f"rs_{n}", "summary": summary, "encrypted_content": f"ENC{n}"}
                )
            if message.get("content") is not None:
                part = {"type": "output_text", "text": message["content"], "annotations": []}
                output.append(
                    {
                        "type": "message",
                        "id": f"msg_{n}",
                        "role": "assistant",
                        "status": "completed",
                        "content": [part],
                    }
                )
            for i, call in enumerate(message.get("tool_calls", ())):
                output.append(
                    {
                        "type": "function_call",
                        "id": f"fc_{n}_{i}",
                        "call_id": call["id"],
                        "status": "completed",
                        **call["function"],
                    }
                )
        usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
        usage |= {
            "input_tokens_details": {"cached_tokens": 4},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        fixed = {
            "object": "response",
            "created_at": 1,
            "model": "m",
            "error": None,
            "tools": [],
            "tool_choice": "auto",
        }
        return fixed | {
            "id": f"resp_{n}",
            "status": "completed",
            "output": output,
            "usage": usage,
            "parallel_tool_calls": True,
        }

    def _stream(self, parts):
        async def body():
            self.open_streams += 1
            try:
                for part in parts:
                    if part is DROP:
                        raise ConnectionAbortedError
                    if isinstance(part, bytes):
                        yield part
                    else:
                        await asyncio.sleep(60 if part is HANG else part)
            finally:
                self.open_streams -= 1

        return StreamingResponse(body(), media_type="text/event-stream")


def _json(body):
    return Response(json.dumps(body), media_type="application/json")


def _deltas(message):
    yield {"role": "assistant"}
    for key, value in sorted(message.items(), key=lambda item: not item[0].startswith(("reason", "think"))):
        if key == "tool_calls":
            for index, call in enumerate(value):
                yield {key: [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
                arguments = call["function"]["arguments"]
                for piece in arguments[:5], arguments[5:]:
                    yield {key: [{"index": index, "function": {"arguments": piece}}]}
        elif key != "role" and isinstance(value, str):
            yield from ({key: piece} for piece in (value[: len(value) // 2], value[len(value) // 2 :]))
        elif key != "role" and value is not None:
            yield {key: value}


def response_event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, 'sequence_number': 0, **fields})}\n\n".encode()


def response_events(response):
    events = [response_event("response.created", response=response | {"status": "in_progress", "output": []})]
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
        events.append(response_event("response.output_item.added", output_index=index, item=item | empty))
        if item["type"] == "function_call":
            events.append(
                response_event("response.function_call_arguments.delta", delta=item["arguments"], **at)
            )
        for part in item["content"] if item["type"] == "message" else ():
            at["content_index"] = 0
            events.append(response_event("response.content_part.added", part=part | {"text": ""}, **at))
            events.append(
                response_event("response.output_text.delta", delta=part.get("text", ""), logprobs=[], **at)
            )
        events.append(response_event("response.output_item.done", output_index=index, item=item))
    return [*events, response_event(f"response.{response['status']}", response=response)]
