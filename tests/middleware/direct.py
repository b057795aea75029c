"""Requests straight into the memory layer, with no socket, for tests that make thousands."""

import asyncio
import json
import random
from contextlib import asynccontextmanager
from typing import NamedTuple

from middleware.memory import Memory
from middleware.messages import public
from middleware.prompt import Policy, PromptRules
from middleware.stores import Key, create_store
from middleware.turn import Answer, MemoryHeaders, RouteMemory, SummaryModel, TurnReport, TurnRequest
from middleware.wire import CHAT_IN, INBOUND, RESPONSES_IN, Reply, begun, parse_body
from tests import claude
from tests.provider import Provider, assistant, result


class Answered(NamedTuple):
    status: int
    body: bytes
    report: TurnReport


class Direct:
    """Two replicas on one store. Each request goes to either."""

    def __init__(
        self, policy=None, context_window=None, chance=None, url="memory://", cache_bytes=1 << 26, replicas=2
    ):
        self.store = create_store(url)
        self.prompts = []
        self._replicas = [Memory(self.store, cache_bytes=cache_bytes) for _ in range(replicas)]
        self._route = RouteMemory("main", policy or Policy.default(), PromptRules("m"), None, context_window)
        self._chance = chance or random.Random(0)

    async def send(self, body, answer, api=CHAT_IN, id="c", mode="auto"):
        """`answer` takes the body that the provider gets, and gives a JSON reply or a stream's reads."""
        data = json.dumps(body).encode()
        body = await parse_body(data, api.check)
        request = TurnRequest.parse(
            api, body, len(data), self._route, "t", MemoryHeaders(id, mode), arrived=0
        )
        events = []

        async def send(event):
            events.append(event)

        async def summarize(_):
            return Answer("the summary")

        async def summary_model():
            return SummaryModel("m", None, summarize)

        replica = self._chance.choice(self._replicas)
        upstream = _Scripted(answer, self.prompts)
        report = await replica.answer(request, upstream, summary_model, asyncio.Event().wait, send)
        if report.crash:
            raise report.crash
        return Answered(events[0]["status"], b"".join(event.get("body", b"") for event in events), report)

    async def stored(self, private=False):
        """The transcript, as a replica that has just started reads it."""
        log = (await Memory(self.store).conversation(Key("t", "c"))).log
        await log.reach(lambda _: True)
        return [message if private else public(message) for turn in log.turns for message in turn.messages]

    async def listed(self, superseded=False):
        conversation = await Memory(self.store).conversation(Key("t", "c"))
        return [row async for row in conversation.messages(superseded)]

    async def erase(self, message_id):
        replica = self._chance.choice(self._replicas)
        await replica.erase_message(await replica.conversation(Key("t", "c")), message_id)

    async def rows(self):
        head, _ = await self.store.tail(Key("t", "c"), 0, 0)
        return await self.store.read(Key("t", "c"), head.generation, 1, head.length)

    async def stored_bytes(self):
        return sum(map(len, await self.rows()))

    async def close(self):
        for replica in self._replicas:
            await replica.close()


class _Scripted:
    def __init__(self, answer, prompts):
        self._answer = answer
        self._prompts = prompts

    @asynccontextmanager
    async def open(self, request, prompt, keep_alive):
        format = request.api.outbound
        self._prompts.append(json.loads(await prompt.encode(request.body, format, request.route.rules)))
        answer = self._answer(self._prompts[-1])
        if isinstance(answer, dict):
            yield await begun(Reply("m", format, [], json.dumps(answer).encode()), keep_alive)
            return
        reads = filter(None, answer)

        async def read(take=None):
            return next(reads, b"")

        yield await begun(Reply("m", format, [], await read(), read), keep_alive)


class Chat:
    """Speaks an API in terms of chat messages, so that one test serves every API."""

    inbound = CHAT_IN

    def request(self, messages):
        return {"messages": messages}

    def reply(self, message):
        return {"choices": [{"message": message}]}

    def prompt_in(self, body):
        return body["messages"]

    def as_stored(self, message):
        return message


class Responses:
    inbound = RESPONSES_IN

    def __init__(self):
        self._provider = Provider()

    def request(self, messages):
        return {"input": [item for message in messages for item in self._items(message)]}

    def reply(self, message):
        return self._provider.response_for(message)

    def prompt_in(self, body):
        messages = [{"role": "system", "content": body["instructions"]}] if "instructions" in body else []
        previous = None
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "function_call":
                if previous != "function_call":
                    messages.append(assistant(None, tool_calls=[]))
                function = {"name": item["name"], "arguments": item["arguments"]}
                messages[-1]["tool_calls"].append(
                    {"id": item["call_id"], "type": "function", "function": function}
                )
            elif kind == "function_call_output":
                messages.append(result(item["call_id"], item["output"]))
            elif kind == "message":
                content = item["content"]
                text = content if isinstance(content, str) else "".join(part["text"] for part in content)
                messages.append({"role": item["role"], "content": text})
            previous = kind
        return messages

    def as_stored(self, message):
        return {key: value for key, value in message.items() if key != "reasoning_content"}

    def _items(self, message):
        if message["role"] == "tool":
            return [
                {
                    "type": "function_call_output",
                    "call_id": message["tool_call_id"],
                    "output": message["content"],
                }
            ]
        if calls := message.get("tool_calls"):
            return [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in calls]
        return [{"role": message["role"], "content": message["content"]}]


class Messages:
    inbound = INBOUND["/messages"]

    def request(self, messages):
        start = next(at for at, message in enumerate([*messages, result("")]) if message["role"] != "system")
        body = {"messages": []}
        if start:
            body["system"] = [claude.text(message["content"]) for message in messages[:start]]
        previous = None
        for message in messages[start:]:
            if previous == "tool" and message["role"] in ("tool", "user"):
                body["messages"][-1]["content"] += self._blocks(message)
            elif message["role"] == "user":
                body["messages"].append(message)
            else:
                role = "user" if message["role"] == "tool" else message["role"]
                body["messages"].append({"role": role, "content": self._blocks(message)})
            previous = message["role"]
        return body

    def reply(self, message):
        thinking = []
        if words := message.get("reasoning_content"):
            thinking.append(claude.thought(words) | {"signature": "signed"})
        return claude.message_of(thinking + self._blocks(message))

    def prompt_in(self, body):
        system = claude.blocks_in(body.get("system", []))
        messages = [{"role": "system", "content": block["text"]} for block in system]
        for message in body["messages"]:
            blocks = claude.blocks_in(message["content"])
            if message["role"] == "assistant":
                messages.append(self._reply_in(blocks))
                continue
            for block in blocks:
                if block["type"] == "tool_result":
                    messages.append(result(block["tool_use_id"], block["content"]))
                else:
                    messages.append({"role": message["role"], "content": block["text"]})
        return messages

    def as_stored(self, message):
        if message["role"] != "assistant":
            return message
        stored = self._reply_in(self._blocks(message))
        if words := message.get("reasoning_content"):
            signed = claude.thought(words) | {"signature": "signed"}
            stored |= {"reasoning_content": words, "thinking_blocks": [signed]}
        return stored

    def _blocks(self, message):
        if message["role"] == "tool":
            return [claude.outcome(message["tool_call_id"], message["content"])]
        blocks = [claude.text(message["content"])] if message["content"] is not None else []
        for call in message.get("tool_calls", ()):
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            input = json.loads(arguments) if arguments.endswith("}") else {}  # This API has no broken ones.
            blocks.append(claude.use(call["id"], name, **input))
        return blocks

    def _reply_in(self, blocks):
        reply = assistant("".join(block.get("text", "") for block in blocks) or None)
        for block in blocks:
            if block["type"] == "tool_use":
                function = {
                    "name": block["name"],
                    "arguments": json.dumps(block["input"], separators=(",", ":")),
                }
                reply.setdefault("tool_calls", []).append(
                    {"id": block["id"], "type": "function", "function": function}
                )
        return reply


APIS = {"chat": Chat(), "responses": Responses(), "messages": Messages()}
