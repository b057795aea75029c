"""A fake provider of Anthropic's Messages API. It refuses what Anthropic's docs say that it does."""

import itertools
import json
import re
from collections import deque
from hashlib import sha256

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

USAGE = {
    "input_tokens": 3,
    "cache_creation_input_tokens": 2,
    "cache_read_input_tokens": 4,
    "output_tokens": 5,
}
THINKING = ("thinking", "redacted_thinking")
_MESSAGE_FIELDS = {"role", "content", "output_config", "clear_at"}


class Refusal(Exception):
    pass


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def thought(words):
    """The provider signs it as it replies."""
    return {"type": "thinking", "thinking": words}


def use(call_id, name="weather", **input):
    return {"type": "tool_use", "id": call_id, "name": name, "input": input}


def outcome(call_id, content="sunny", **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}


def blocks_in(content):
    return [text(content)] if isinstance(content, str) else content


def unmarked(value):
    if isinstance(value, dict):
        return {key: unmarked(inner) for key, inner in value.items() if key != "cache_control"}
    return list(map(unmarked, value)) if isinstance(value, list) else value


def gist(messages):
    """Each block in a word or two: its text, or its type with its id."""
    blocks = (block for message in messages for block in blocks_in(message["content"]))
    return [
        block.get("text")
        or f"{block['type']}:{block.get('id') or block.get('tool_use_id') or ''}".rstrip(":")
        for block in blocks
    ]


def signature(body, end):
    """Binds thinking to the system prompt, the tools, and all but the thinking of the messages before it."""
    said = [
        (message["role"], block)
        for message in body["messages"][:end]
        for block in blocks_in(message["content"])
        if block["type"] not in THINKING
    ]
    prefix = unmarked([blocks_in(body.get("system", [])), body.get("tools"), [list(each) for each in said]])
    return sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()[:16]


def require(condition, problem):
    if not condition:
        raise Refusal(problem)


def check_system_messages(messages):
    """One with words follows a user's message, and only a reply follows it."""
    roles = [None, *(message["role"] for message in messages if message["content"]), "assistant"]
    for before, role, after in zip(roles, roles[1:], roles[2:], strict=False):
        is_placed = (before, after) == ("user", "assistant")
        require(role != "system" or is_placed, "role 'system' must follow a 'user' message")


def check_server_tools(messages):
    """A server tool's result may come in a later message, but only while the client adds nothing else."""
    seen, running = set(), set()
    for message in messages:
        for block in blocks_in(message["content"]):
            if block["type"] == "server_tool_use":
                require(block["id"] not in seen, "`server_tool_use` ids must be unique")
                seen.add(block["id"])
                running.add(block["id"])
            elif block["type"].endswith("_tool_result"):
                problem = f"Each `{block['type']}` block must have a `server_tool_use` block before it."
                require(block["tool_use_id"] in running, problem)
                running.remove(block["tool_use_id"])
            elif message["role"] == "user" and block["type"] != "tool_result":
                require(not running, "tool use was found without a corresponding `web_search_tool_result`")


def check_request(body):
    check_system_messages(body["messages"])
    check_server_tools(body["messages"])
    require('"@' not in json.dumps(list(map(list, body["messages"]))), "messages: Extra inputs")
    require(json.dumps(body).count('"cache_control"') <= 4, "A maximum of 4 blocks with cache_control")
    seen, waiting = set(), []
    for at, message in enumerate(body["messages"]):
        require(message.keys() <= _MESSAGE_FIELDS, f"messages.{at}: Extra inputs")
        require(message["content"] or message.get("output_config"), f"messages.{at}: must have content")
        require(not waiting or message["role"] == "user", f"messages.{at}: tool_use ids without tool_result")
        for index, block in enumerate(blocks_in(message["content"])):
            place = f"messages.{at}.content.{index}"
            if block["type"] == "tool_result":
                require(block["tool_use_id"] in waiting, f"{place}: unexpected `tool_use_id`")
                waiting.remove(block["tool_use_id"])
            elif message["role"] == "user":
                require(not waiting, f"{place}: tool_result blocks must come first")
            if block["type"] == "tool_use":
                require(re.fullmatch(r"[\w-]+", block["id"]), f"{place}.tool_use.id: should match pattern")
                require(block["id"] not in seen, f"{place}: `tool_use` ids must be unique")
                seen.add(block["id"])
                waiting.append(block["id"])
            require(block["type"] != "text" or block["text"].strip(), f"{place}: text must be non-empty")
            if block["type"] == "thinking":
                problem = f"{place}: Invalid `signature` in `thinking` block"
                require(block["signature"] == signature(body, at), problem)
    require(not waiting, "messages: tool_use ids without tool_result")


def failure(status, kind, message, headers=None):
    return JSONResponse({"type": "error", "error": {"type": kind, "message": message}}, status, headers)


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def message_of(blocks, **fields):
    has_calls = any(block["type"] == "tool_use" for block in blocks)
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "claude",
        "content": blocks,
        "stop_reason": "tool_use" if has_calls else "end_turn",
        "stop_sequence": None,
        "usage": USAGE,
        **fields,
    }


def events_of(message):
    begun = message | {"content": [], "stop_reason": None, "usage": USAGE | {"output_tokens": 1}}
    events = [event("message_start", message=begun), event("ping")]
    for index, block in enumerate(message["content"]):
        empty, deltas = _streamed(block)
        events.append(event("content_block_start", index=index, content_block=empty))
        events += [event("content_block_delta", index=index, delta=delta) for delta in deltas]
        events.append(event("content_block_stop", index=index))
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    usage = {"output_tokens": USAGE["output_tokens"]}
    return [*events, event("message_delta", delta=ending, usage=usage), event("message_stop")]


def _streamed(block):
    def halves(kind, field, whole):
        middle = len(whole) // 2
        return [{"type": kind, field: half} for half in (whole[:middle], whole[middle:])]

    if block["type"] == "text":
        cited = [{"type": "citations_delta", "citation": each} for each in block.get("citations") or ()]
        return text(""), cited + halves("text_delta", "text", block["text"])
    if block["type"] == "thinking":
        signed = {"type": "signature_delta", "signature": block["signature"]}
        empty = {"type": "thinking", "thinking": "", "signature": ""}
        return empty, [*halves("thinking_delta", "thinking", block["thinking"]), signed]
    if "input" in block:
        spelled = json.dumps(block["input"]) if block["input"] else ""
        return block | {"input": {}}, halves("input_json_delta", "partial_json", spelled)
    return block, []


def stream(events):
    return StreamingResponse(iter(events), media_type="text/event-stream")


class Claude:
    """Without a script it answers A1, A2 and so on. A script has text, blocks, messages or responses."""

    def __init__(self):
        self.script = deque()
        self.requests = []  # Those that it accepted.
        self.refusals = []
        self.headers = []
        self.urls = []
        self._numbers = itertools.count(1)

    @property
    def prompt(self):
        return self.requests[-1]["messages"]

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        self.headers.append(request.headers)
        self.urls.append(request.url)
        await self._answer(request.url.path, await request.json())(scope, receive, send)

    def _answer(self, path, body):
        try:
            check_request(body)
        except Refusal as refusal:
            self.refusals.append(str(refusal))
            return failure(400, "invalid_request_error", str(refusal))
        self.requests.append(body)
        if path.endswith("/count_tokens"):
            return JSONResponse({"input_tokens": 100 * len(body["messages"])})
        number = next(self._numbers)
        reply = self.script.popleft() if self.script else f"A{number}"
        if isinstance(reply, Response):
            return reply
        message = reply if isinstance(reply, dict) else message_of(blocks_in(reply))
        signed = {"signature": signature(body, len(body["messages"]))}
        content = [signed | block if block["type"] == "thinking" else block for block in message["content"]]
        message = message | {"id": f"msg_{number}", "content": content}
        return stream(events_of(message)) if body.get("stream") else JSONResponse(message)
