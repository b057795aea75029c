"""The mock provider: `python -m bench.provider PORT`. It has no framework, to leave the cores to others.

    POST /{language}/{chunks}/{milliseconds between them}/v1/{chat/completions | responses | messages}
    POST /{language}/{chunks}/{milliseconds between them}/v1/models/{model}:{Gemini's method}
    GET  /last      the latest prompt
    GET  any other path: the list of models

A question that starts with a word such as `!refuse` gets that fault.
"""

import asyncio
import sys
from collections.abc import Iterator
from itertools import islice, pairwise
from random import Random
from typing import Any, ClassVar, cast

import httptools
import uvloop
from msgspec.json import decode, encode

from .formats import FORMATS, Json, Reply
from .text import REPLY_TOKENS, Message, fingerprint, tokens

REFUSE, HANG, BREAK, STALL, FLOOD = "!refuse", "!hang", "!break", "!stall", "!flood"

_STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_WHOLE = b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
_MODELS = {"object": "list", "data": [{"id": "gpt-4o-mini", "object": "model", "owned_by": "openai"}]}
_random = Random(0)


class Connection(asyncio.Protocol):
    latest: ClassVar[list[Message]] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpRequestParser(self)
        self._loop = asyncio.get_running_loop()

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._path, self._body = url.decode().partition("?")[0], bytearray()

    def on_body(self, data: bytes) -> None:
        self._body += data

    def on_message_complete(self) -> None:
        if self._parser.get_method() == b"GET":
            self._send(Connection.latest if self._path == "/last" else _MODELS)
        else:
            self._answer(decode(self._body))

    def words(self, language: str, request: Json) -> list[str]:
        return tokens(language, REPLY_TOKENS, _random)

    def _answer(self, request: Json) -> None:
        _, language, chunks, pace, *_, endpoint = self._path.split("/")
        if "contents" in request:
            model, _, method = endpoint.partition(":")
            endpoint, request = (
                "gemini",
                _from_gemini(request) | {"model": model, "stream": "stream" in method},
            )
        prompt = Connection.latest = _prompt(request)
        fault = prompt[-1]["content"][:10].partition(" ")[0]
        if fault == HANG:
            return None
        if fault == REFUSE:
            return self._send({"error": {"message": "Overloaded", "type": "server_error"}}, b"529 Overloaded")
        # A flood is more than the sockets' buffers hold, so that a slow reader pushes back.
        words = self.words(language, request)
        pieces = _pieces(fingerprint(prompt), words, int(chunks)) + words * 200 * (fault == FLOOD)
        reply = Reply(_random.randbytes(14).hex(), request["model"], len(self._body) // 4, pieces)
        if not request.get("stream"):
            return self._send(FORMATS[endpoint].whole(reply))
        blocks = FORMATS[endpoint].stream(reply)
        if fault == FLOOD:
            blocks = iter([b"".join(blocks)])
        elif fault in (BREAK, STALL):
            blocks = islice(blocks, 3)
        self._transport.write(_STREAM)
        self._pace(blocks, next(blocks), self._loop.time(), int(pace) / 1000, fault)

    def _pace(self, blocks: Iterator[bytes], block: bytes, due: float, pace: float, fault: str) -> None:
        if self._transport.is_closing():
            return
        self._transport.write(b"%x\r\n%b\r\n" % (len(block), block))
        if following := next(blocks, None):
            self._loop.call_at(due + pace, self._pace, blocks, following, due + pace, pace, fault)
        elif fault == BREAK:
            self._transport.close()
        elif fault != STALL:
            self._transport.write(b"0\r\n\r\n")

    def _send(self, value: Any, status: bytes = b"200 OK") -> None:
        body = encode(value)
        self._transport.write(_WHOLE % (status, len(body), body))


def _prompt(request: Json) -> list[Message]:
    """Roles and text, which are the same in every format."""

    def text(content: str | list[Json]) -> str:
        return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)

    messages = request.get("messages") or request["input"]
    return [{"role": message["role"], "content": text(message["content"])} for message in messages]


def _from_gemini(request: Json) -> Json:
    roles = {"user": "user", "model": "assistant"}
    return {
        "messages": [{"role": roles[each["role"]], "content": each["parts"]} for each in request["contents"]]
    }


def _pieces(first: str, words: list[str], count: int) -> list[str]:
    """The reply is as long however many chunks it comes in."""
    cuts = [len(words) * index // (count - 1) for index in range(count)]
    return [f"{first} ", *("".join(words[start:end]) for start, end in pairwise(cuts))]


async def serve(port: int, protocol: type[Connection] = Connection) -> None:
    server = await asyncio.get_running_loop().create_server(protocol, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
