"""A client that holds one conversation, and checks every reply."""

import re
import time
from dataclasses import dataclass, field
from io import BytesIO
from itertools import count
from random import Random
from typing import Any, NamedTuple

import aiohttp
from msgspec.json import decode, encode

from . import text
from .formats import Json
from .lab import Failure, Server
from .text import Message

ALL = 10**9

_FIRST_TOKEN = re.compile(rb'"(?:content|delta|text)": ?"#')
_numbers = count()


class Answer(NamedTuple):
    text: str
    seconds: float
    first_token: float
    headers: Any


@dataclass
class Chat:
    server: Server
    model: str = "main"
    stream: bool = False
    api: str = "chat/completions"
    language: str = "english"
    resends: int = 0  # Turns of its own history that it sends with each question.
    expects: int | None = 10  # Turns that must reach the provider, word for word.
    base: str = ""  # In place of the server's own /v1.
    stateless: bool = False
    user: str = ""
    conversation: str = ""  # Named in the body, as the Responses API does, and not in a header.
    history: list[Message] = field(default_factory=list)

    def __post_init__(self) -> None:
        number = next(_numbers)
        self.id, self.random = f"chat-{number}", Random(number)

    async def begin(self, turns: int | list[Message] = 10) -> "Chat":
        """Gives the conversation a past. A server with memory takes it all in one request."""
        self.history = text.history(turns, self.random, self.language) if isinstance(turns, int) else turns
        if not self.stateless:
            question = self.question()
            answer = await self.send(self.body([*self.history, question]))
            self.history += text.turn(question["content"], answer.text)
        return self

    async def create_conversation(self) -> "Chat":
        url = f"{self.server.url}/v1/conversations"
        async with self.server.session.post(url, data=b"{}", raise_for_status=True) as response:
            self.conversation = (await response.json())["id"]
        return self

    async def turn(self) -> Answer:
        question = self.question()
        answer = await self.send(self.body([*self.last(self.resends), question]))
        if self.expects is not None:
            check_prompt(answer.text, [*self.last(self.expects), question])
        self.history += text.turn(question["content"], answer.text)
        return answer

    async def aside(self, messages: list[Message]) -> Answer:
        """A request that is given the memory and adds nothing to it."""
        return await self.send(self.body(messages), "read-only")

    def question(self) -> Message:
        return {"role": "user", "content": text.prose(self.language, text.QUESTION_TOKENS, self.random)}

    def last(self, turns: int) -> list[Message]:
        return self.history[-2 * turns :] if turns else []

    def body(self, messages: list[Any]) -> bytes:
        body: Json = {"model": self.model, "input" if self.api == "responses" else "messages": messages}
        if self.api == "messages":
            body["max_tokens"] = 4096
        if self.conversation:
            body["conversation"] = self.conversation
        if self.stream:
            body["stream"] = True
            if self.api == "chat/completions":  # Or litellm counts the tokens itself, at some cost.
                body["stream_options"] = {"include_usage": True}
        return encode(body)

    def post(self, body: Any, mode: str | None = None) -> Any:
        """The response, to be entered with `async with`."""
        headers = {} if self.stateless or self.conversation else {"x-conversation-id": self.id}
        if self.user:
            headers["x-user-id"] = self.user
        if mode:
            headers["x-conversation-mode"] = mode
        if isinstance(body, bytes) and len(body) > 1 << 20:
            body = BytesIO(body)  # Written in pieces, so that it holds up no other client.
        url = f"{self.base or self.server.url + '/v1'}/{self.api}"
        return self.server.session.post(url, data=body, headers=headers)

    async def send(self, body: bytes, mode: str | None = None) -> Answer:
        began, first_token, data = time.perf_counter(), 0.0, bytearray()
        response: aiohttp.ClientResponse
        async with self.post(body, mode) as response:
            async for block in response.content.iter_any():
                data += block
                if not first_token and _FIRST_TOKEN.search(data):
                    first_token = time.perf_counter() - began
        seconds = time.perf_counter() - began
        reply, finished = read_reply(data, self.stream) if response.ok else ("", False)
        if not finished:
            raise Failure(f"{self.model} answered {response.status}: {bytes(data[-500:])!r}")
        return Answer(reply, seconds, first_token, response.headers)


def check_prompt(reply: str, prompt: list[Message]) -> None:
    if not reply.startswith(text.fingerprint(prompt)):
        raise Failure(f"The provider did not receive exactly the {len(prompt)} messages that it should have.")


def read_reply(data: bytes | bytearray, stream: bool) -> tuple[str, bool]:
    """The text of a reply in any of the APIs, and whether the client was told that it is whole."""
    if not stream:
        body = decode(data)
        if "output" in body:
            return body["output"][0]["content"][0]["text"], True
        if "content" in body:
            return body["content"][0]["text"], True
        return body["choices"][0]["message"]["content"], True
    pieces, finished = [], False
    for line in data.split(b"\n")[:-1]:
        event = decode(line[6:]) if line.startswith(b"data: {") else {}
        for choice in event.get("choices", ()):
            pieces.append(choice["delta"].get("content") or "")
            finished |= choice.get("finish_reason") == "stop"
        delta = event.get("delta", "")
        pieces.append(delta if isinstance(delta, str) else delta.get("text", ""))
        finished |= event.get("type") in ("response.completed", "message_stop")
    return "".join(pieces), finished
