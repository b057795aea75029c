"""A server with a route for each way to a provider, and what must hold of whatever it has stored."""

import json
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from middleware.errors import ApiError
from middleware.wire import INBOUND
from proxy.cli import main
from tests.fuzz.mutation import garbled, mutated, spelled
from tests.fuzz.samples import APIS, CHAT, GEMINI, MESSAGES, REPLIES, RESPONSES, question
from tests.harness import Threaded

ROUTES = {
    "relay": {"model": "litellm_proxy/m"},
    "bridge": {"model": "openai/m", "chat_only": True},
    "anthropic": {"model": "anthropic/claude-sonnet-4-5"},
    "gemini": {"model": "gemini/gemini-2.5-flash"},
    "mistral": {"model": "mistral/mistral-large-latest"},
    "groq": {"model": "groq/llama-3.3-70b-versatile"},
}
RECALLING = {"policy": "window", "turns": 1, "recall": {"max_tokens": 500}}

_WAYS_ON = [(api, "relay") for api in APIS]
_WAYS_ON += [(RESPONSES, "bridge"), (CHAT, "anthropic"), (CHAT, "gemini"), (MESSAGES, "mistral")]


def speaks(route, api):
    """The API in which a route's provider is asked."""
    return {"relay": api, "anthropic": MESSAGES, "gemini": GEMINI}.get(route, CHAT)


def as_stream(api, events):
    lines = [b"data: %b\n\n" % spelled(event) for event in events]
    if api in (RESPONSES, MESSAGES):
        kinds = [event.get("type") if isinstance(event, dict) else None for event in events]
        lines = [
            b"event: %b\n%b" % (spelled(kind).strip(b'"'), line)
            for kind, line in zip(kinds, lines, strict=True)
        ]
    return b"".join(lines) + b"data: [DONE]\n\n" * (api == CHAT)


def damaged_reply(api, is_streamed, random):
    whole, events = random.choice(REPLIES[api])
    reply = events if is_streamed else whole
    for _ in range(random.choice([1, 2, 4])):
        reply = mutated(reply, random)
    data = as_stream(api, reply) if is_streamed else spelled(reply)
    return garbled(data, random) if random.random() < 0.1 else data


def is_valid(api, body):
    try:
        INBOUND[f"/{api}"].check(json.loads(spelled(body)))
    except (ApiError, RecursionError):
        return False
    return True


class Rig:
    """The provider answers in plain text unless it is `replying` otherwise.

    It takes any request, so that much gets stored. Only when a conversation is checked does it turn strict.
    """

    def __init__(self, serve, running, monkeypatch, capsysbinary):
        self._reply = None
        self.sent = b""  # The last request that the provider got.
        self.complaint = b""  # Of the last command that refused.
        self._is_strict = False
        self._output = capsysbinary
        self._crashes = []
        url = running(Threaded(self._provide, lifespan="off", interface="asgi3")).url
        routes = {name: route | {"api_base": url} for name, route in ROUTES.items()}
        routes["recalling"] = routes["relay"] | {"memory": RECALLING}
        self._address = serve(routes=routes).url.removeprefix("http://")
        self._connection = HTTPConnection(self._address, timeout=20)
        monkeypatch.setattr("proxy.telemetry.access_log.crash_of", self._note_crash)

    @contextmanager
    def replying(self, body):
        self._reply = body
        try:
            yield
        finally:
            self._reply = None

    def ask(self, api, route, body, id=None, mode=None):
        headers = {"x-conversation-id": id and id.encode(), "x-conversation-mode": mode}
        data = body if isinstance(body, bytes) else spelled({"model": route} | body)
        return self.call("POST", f"/{route}/v1/{api}", data, headers)

    def call(self, method, path, data=None, headers=None):
        """The status and the body. Whatever the request, nothing may crash or hang."""
        self._connection.close()
        self._connection.request(method, path, data, {k: v for k, v in (headers or {}).items() if v})
        response = self._connection.getresponse()
        body = response.read()
        if self._crashes:
            raise self._crashes.pop()
        assert b"failed unexpectedly" not in body
        return response.status, body

    def check_stored(self, id):
        """A conversation can be read in every way, and goes on in every API, also after an erasure."""
        at = _path_of(id)
        reads = [at, f"{at}/messages?all=true", f"{at}/items", f"{at}/context?route=recalling&q=Oslo"]
        for path in [*reads, f"/v1/conversations?prefix={quote(id)}&q=nowhere", "/v1/conversations?limit=1"]:
            status, body = self.call("GET", path)
            assert status == 200, body
        self._is_strict = True
        try:
            self._check_goes_on(id, _WAYS_ON)
            self._erase_some(id)
            self._check_goes_on(id, _WAYS_ON[:3])
        finally:
            self._is_strict = False

    def _check_goes_on(self, id, ways):
        for api, route in ways:
            status, body = self.ask(api, route, question(api), id, "read-only")
            assert status == 200, (api, route, body)
        for text in "And then?", "Where was Oslo?":
            status, body = self.ask(CHAT, "recalling", question(CHAT, text), id)
            assert status == 200, body

    def _erase_some(self, id):
        messages = json.loads(self.call("GET", f"{_path_of(id)}/messages")[1])["data"]
        for message in messages[1:4:2]:
            status, body = self.call("DELETE", f"{_path_of(id)}/items/{message['id']}")
            assert status == 200, body

    def check_and_empty_store(self):
        """Every conversation is sound, and an export of them all can be imported."""
        ids = [row["id"] for row in json.loads(self.call("GET", "/v1/conversations?limit=1000")[1])["data"]]
        for id in ids:
            self.check_stored(id)
            assert self.command("show", "--", id) is not None, self.complaint
        exported = self.command("export")
        for id in ids:
            self.call("DELETE", _path_of(id))
        assert self.load(exported), self.complaint
        for id in ids:
            self.call("DELETE", _path_of(id))

    def load(self, data):
        """Whether `import` took a file."""
        Path("c.json").write_bytes(data)
        return self.command("import", "c.json", "--tenant", "default") is not None

    def command(self, *arguments):
        """The output of a `backscroll` command on the server's store, or None if it refused."""
        self._output.readouterr()
        try:
            main(arguments)
        except SystemExit:
            self.complaint = self._output.readouterr().err
            return None
        return self._output.readouterr().out

    def _note_crash(self, error):
        self._crashes.append(error)
        return {}

    async def _provide(self, scope, receive, send):
        sent = self.sent = await Request(scope, receive).body()
        path = scope["path"]
        api = next((api for api in APIS if path.endswith(api)), GEMINI)
        is_streamed = "stream" in path or b'"stream":true' in sent.replace(b" ", b"")
        whole, events = REPLIES[api][0]
        body = self._reply or (as_stream(api, events) if is_streamed else spelled(whole))
        kind = "text/event-stream" if is_streamed else "application/json"
        if self._is_strict and api in APIS and not is_valid(api, json.loads(sent)):
            return await JSONResponse({"error": {"message": "Invalid request"}}, 400)(scope, receive, send)
        await Response(body, media_type=kind)(scope, receive, send)


def _path_of(id):
    return f"/v1/conversations/{quote(id, safe='')}"
