"""Servers on loopback sockets, and a user's way of talking to them."""

import asyncio
import logging
import os
import subprocess
import sys
import threading
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import anthropic
import httpx
import openai
import uvicorn
import yaml

from tests.loopback import eventually, free_port
from tests.provider import brief, user

# A scripted crash of the fake provider belongs in its test's report, not on the terminal.
logging.getLogger("uvicorn.error").addHandler(logging.NullHandler())

# uvicorn stops in naps of 0.1 s, which would be most of a usual test's time.
uvicorn.server.asyncio = SimpleNamespace(**vars(asyncio) | {"sleep": lambda nap: asyncio.sleep(nap / 10)})

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-c", "from proxy.cli import main; main()"]


class Threaded:
    """An ASGI app under uvicorn, in this process."""

    def __init__(self, app, lifespan="on", **options):
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        config = uvicorn.Config(
            app,
            port=port,
            log_config=None,
            lifespan=lifespan,
            ws="none",
            timeout_graceful_shutdown=1,
            **options,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()
        eventually(lambda: self._server.started or not self._thread.is_alive(), 60)
        assert self._server.started

    def stop(self):
        self._server.should_exit = True

    def join(self):
        self._thread.join(20)
        assert not self._thread.is_alive()


class Process:
    """`backscroll serve`, as a user runs it."""

    def __init__(self, config_path, *flags, env=None):
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.log = config_path.with_name(f"server-{port}.log")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*COMMAND, "serve", "--config", config_path, "--port", str(port), *flags],
                stderr=log,
                env=os.environ | {"PYTHONPATH": str(ROOT)} | (env or {}),
            )
        eventually(self._is_up, 60)

    def _is_up(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return httpx.get(f"{self.url}/health", verify=False)
        except httpx.TransportError:
            return None

    def stop(self):
        self.process.terminate()

    def join(self):
        self.process.wait(30)


class Client:
    """The OpenAI SDK for what it can do, and plain HTTP for the rest."""

    def __init__(self, server, key="test-key"):
        self.server = server
        self.url = server.url
        # Nothing here uses TLS, and loading the certificates would be most of a test's time.
        self.sdk = openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=key,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(verify=False),
        )
        self.http = httpx.Client(
            base_url=self.url, headers={"authorization": f"Bearer {key}"}, timeout=30, verify=False
        )
        self.headers = None

    @cached_property
    def anthropic(self):
        http = anthropic.DefaultHttpxClient(verify=False)
        return anthropic.Anthropic(
            base_url=self.url, api_key=self.sdk.api_key, max_retries=0, http_client=http
        )

    def with_key(self, key):
        return Client(self.server, key)

    def as_user(self, name):
        client = Client(self.server, self.sdk.api_key)
        client.sdk = client.sdk.with_options(default_headers={"X-User-Id": name})
        client.anthropic = client.anthropic.with_options(default_headers={"X-User-Id": name})
        client.http.headers["X-User-Id"] = name
        return client

    def get(self, path, **query):
        return self.http.get(f"/v1/{path}", params=query).raise_for_status().json()

    def listed(self, **query):
        return [row["id"] for row in self.get("conversations", **query)["data"]]

    def say(self, *messages, id="c", model="main", headers=None, stream=False, **fields):
        """Returns the reply's text. Strings are user messages."""
        raw = self.sdk.chat.completions.with_raw_response.create(
            model=model,
            messages=[user(message) if isinstance(message, str) else message for message in messages],
            extra_headers=({"X-Conversation-Id": id} if id else {}) | (headers or {}),
            stream=stream,
            **fields,
        )
        self.headers = raw.headers
        if stream:
            return "".join(choice.delta.content or "" for chunk in raw.parse() for choice in chunk.choices)
        return raw.parse().choices[0].message.content

    def respond(self, input, id="c", model="main", **fields):
        headers = {"X-Conversation-Id": id} if id else {}
        if not fields.get("stream"):
            return self.sdk.responses.create(model=model, input=input, extra_headers=headers, **fields)
        return list(self.sdk.responses.create(model=model, input=input, extra_headers=headers, **fields))[
            -1
        ].response

    def ask(self, *messages, id="c", model="main", stream=False, headers=None, **fields):
        """Like `say`, with Anthropic's SDK. Returns the reply as a message to send back."""
        request = {
            "model": model,
            "max_tokens": 2000,
            "messages": [message if isinstance(message, dict) else user(message) for message in messages],
            "extra_headers": ({"X-Conversation-Id": id} if id else {}) | (headers or {}),
            **fields,
        }
        if stream:
            with self.anthropic.messages.stream(**request) as events:
                self.reply = events.get_final_message()
        else:
            self.reply = self.anthropic.messages.create(**request)
        return {
            "role": "assistant",
            "content": [block.to_dict(exclude_none=True) for block in self.reply.content],
        }

    def messages(self, id="c", **query):
        found = []
        while True:
            after = {"after": found[-1]["id"]} if found else {}
            response = self.http.get(
                f"/v1/conversations/{quote(id, safe='')}/messages", params={"limit": 1000} | query | after
            )
            if response.status_code == 404:
                return found
            found += response.raise_for_status().json()["data"]
            if not response.json()["has_more"]:
                return found

    def stored(self, id="c"):
        return brief(self.messages(id))

    def superseded(self, id="c"):
        return brief(
            message for message in self.messages(id, all="true") if message["status"] == "superseded"
        )

    def context(self, id="c", route="main", **query):
        return (
            self.http.get(f"/v1/conversations/{id}/context", params={"route": route} | query)
            .raise_for_status()
            .json()
        )


def write_config(path, config):
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    return path
