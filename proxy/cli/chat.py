"""The chat command: a small client that sends only the new message, as an app would."""

import os
import secrets
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import httpx

from middleware.errors import ApiError
from middleware.messages import text_of
from middleware.support.json import dumps, loads
from middleware.wire import sse
from middleware.wire.chat.reply import ChatAssembler

from ..config import Config, Source, is_glob, is_loopback
from .store import conversation_id
from .terminal import CommandError, complain, remark, safe


def chat(arguments: Namespace) -> None:
    id = conversation_id(f"chat-{secrets.token_hex(4)}" if arguments.id is None else arguments.id)
    with _client(arguments) as client:
        model = arguments.model or _first_model(client)
        remark(f"Conversation {id}, with {model}.")
        if sys.stdin.isatty():
            return _converse(client, id, model)
        for line in sys.stdin.buffer:
            if text := line.decode("utf-8-sig", "replace").strip():
                _ask(client, id, model, text)


def _converse(client: httpx.Client, id: str, model: str) -> None:
    with suppress(ImportError):
        import readline  # noqa: F401  Gives `input` editing and history.
    while True:
        try:
            text = input("> ").strip()
        except EOFError:
            return print()
        try:
            if text:
                _ask(client, id, model, text)
        except KeyboardInterrupt:
            remark("Stopped.")
        except (ApiError, CommandError) as error:
            complain(error)


def _ask(client: httpx.Client, id: str, model: str, text: str) -> None:
    body = dumps({"model": model, "messages": [{"role": "user", "content": text}], "stream": True})
    headers = {b"content-type": b"application/json", b"x-conversation-id": id.encode()}
    with (
        _reaching(client),
        client.stream("POST", "chat/completions", content=body, headers=headers) as response,
    ):
        _check(response)
        try:
            for piece in _pieces(response):
                print(safe(piece), end="", flush=True)
        finally:
            print(flush=True)


def _pieces(response: httpx.Response) -> Iterator[str]:
    framer, assembler = sse.Framer(), ChatAssembler()
    for data in response.iter_bytes():
        for _, event in sse.events(framer.feed(data)):
            assembler.feed(event)  # Refuses a malformed chunk, and raises what an error event reports.
            match loads(event) if event.startswith(b"{") else None:
                case {"choices": [{"delta": dict(delta)}, *_]}:
                    yield text_of(delta)
    if not assembler.complete:
        raise CommandError("The reply broke off.")


def _first_model(client: httpx.Client) -> str:
    with _reaching(client):
        response = _check(client.get("models"))
    with suppress(ValueError, LookupError, TypeError, StopIteration):
        return next(str(model["id"]) for model in response.json()["data"] if not is_glob(model["id"]))
    raise CommandError("The server lists no model by name. Choose one with --model.")


def _check(response: httpx.Response) -> httpx.Response:
    if not response.is_success:
        error = ApiError.from_body(response.read(), response.status_code)
        raise CommandError(f"The server answered {response.status_code}: {error}")
    return response


@contextmanager
def _reaching(client: httpx.Client) -> Iterator[None]:
    address = client.base_url.netloc.decode()
    try:
        yield
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise CommandError(
            f"Cannot connect to {address} ({error}). Start `backscroll serve`, or pass --url."
        ) from error
    except httpx.HTTPError as error:
        raise CommandError(f"The connection to {address} failed ({type(error).__name__}).") from error


def _client(arguments: Namespace) -> httpx.Client:
    config = cache(Source(arguments.config).load)
    url = _base_url(arguments.url or _address(config()))
    local = is_loopback(url.host)
    key = arguments.key or (not arguments.tenant and os.environ.get("BACKSCROLL_API_KEY"))
    # A config that merely lies in this folder does not lend its keys to another machine.
    if not key and (local or arguments.config or arguments.tenant or not arguments.url):
        key = _configured_key(config(), arguments.tenant)
    headers = {b"authorization": b"Bearer " + os.fsencode(key.strip())} if key else {}
    return httpx.Client(
        base_url=url, headers=headers, timeout=httpx.Timeout(None, connect=10), trust_env=not local
    )


def _address(config: Config) -> str:
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.server.host, config.server.host)
    return f"{f'[{host}]' if ':' in host else host}:{config.server.port}"


def _base_url(address: str) -> httpx.URL:
    address = address.rstrip("/").removesuffix("/v1")
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(f"{'http://' * ('://' not in address)}{address}/v1/")
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
            return url
    raise CommandError("--url: expected an address such as http://127.0.0.1:4000.")


def _configured_key(config: Config, tenant: str | None) -> str | None:
    keys = {name: keys[0] for name, keys in config.auth.keys.items() if keys}
    if tenant and tenant not in keys:
        raise CommandError(f"The config has no key for tenant `{tenant}`.")
    if not tenant and len(keys) > 1:
        raise CommandError(f"The config has several tenants: {', '.join(keys)}. Pass --tenant or --key.")
    return keys[tenant] if tenant else next(iter(keys.values()), None)
