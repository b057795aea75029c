"""The chat command: a small client that sends only the new message, as an app would."""

import os
import secrets
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

import httpx

from middleware.errors import ApiError
from middleware.messages import text_of
from middleware.support import dumps, loads
from middleware.wire import CHAT_OUT, error_from_body, sse

from ..config import Config, Source, host_and_port, is_glob, is_loopback
from .store import conversation_id, user_id
from .terminal import CommandError, complain, remark, safe

# A server that listens on every address is reached on loopback.
_LOOPBACK_FOR_ANY = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


def chat(arguments: Namespace) -> None:
    id = f"chat-{secrets.token_hex(4)}" if arguments.id is None else conversation_id(arguments.id)
    with _client(arguments) as client:
        model = arguments.model or _first_model(client)
        remark(f"Conversation {id}, with {model}.")
        if sys.stdin.isatty():
            _converse(client, id, model)
        else:
            _ask_each_line(client, id, model)


def _ask_each_line(client: httpx.Client, id: str, model: str) -> None:
    for number, line in enumerate(sys.stdin.buffer, 1):
        try:
            text = line.decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            raise CommandError(f"Line {number} of the input is not UTF-8. Save it as UTF-8.") from None
        if text:
            _ask(client, id, model, text)


def _converse(client: httpx.Client, id: str, model: str) -> None:
    with suppress(ImportError):
        import readline  # noqa: F401  Gives `input` editing and history.
    while True:
        try:
            text = input("> ").strip()
        except EOFError:
            print()
            return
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
        _explaining_failures(client),
        client.stream("POST", "chat/completions", content=body, headers=headers) as response,
    ):
        _require_success(response)
        try:
            for piece in _reply_text(response):
                print(safe(piece), end="", flush=True)
        finally:
            print(flush=True)


def _reply_text(response: httpx.Response) -> Iterator[str]:
    framer, decoder = sse.Framer(), CHAT_OUT.decoder()
    for data in response.iter_bytes():
        for _, event in sse.events(framer.feed(data)):
            decoder.feed(event)  # Refuses a malformed chunk, and raises what an error event reports.
            if not event.startswith(b"{"):
                continue
            match loads(event):
                case {"choices": [{"delta": dict(delta)}, *_]}:
                    yield text_of(delta)
    if not decoder.complete:
        raise CommandError("The reply broke off.")


def _first_model(client: httpx.Client) -> str:
    with _explaining_failures(client):
        response = _require_success(client.get("models"))
    with suppress(ValueError, LookupError, TypeError):
        for model in response.json()["data"]:
            if not is_glob(model["id"]):
                return str(model["id"])
    raise CommandError("The server lists no model by name. Choose one with --model.")


def _require_success(response: httpx.Response) -> httpx.Response:
    if not response.is_success:
        error = error_from_body(response.read(), response.status_code)
        raise CommandError(f"The server answered {response.status_code}: {error}")
    return response


@contextmanager
def _explaining_failures(client: httpx.Client) -> Iterator[None]:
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
    read_config = cache(Source(arguments.config).load_settings)  # With --url and --key, it is not needed.
    url = _base_url(arguments.url or _configured_address(read_config()))
    is_local = is_loopback(url.host)
    headers = {}
    if user := user_id(arguments.user):
        headers[b"x-user-id"] = user.encode()
    if key := _key(arguments, read_config, is_local):
        headers[b"authorization"] = b"Bearer " + os.fsencode(key.strip())
    timeout = httpx.Timeout(None, connect=10)
    return httpx.Client(base_url=url, headers=headers, timeout=timeout, trust_env=not is_local)


def _key(arguments: Namespace, read_config: Callable[[], Config], is_local: bool) -> str | None:
    if arguments.key:
        return str(arguments.key)
    if arguments.tenant:
        return _tenants_key(read_config(), arguments.tenant)
    if key := os.environ.get("BACKSCROLL_API_KEY"):
        return key
    # A config that merely lies in this folder does not lend its keys to another machine.
    names_another_machine = arguments.url and not is_local
    if names_another_machine and not arguments.config:
        return None
    return _only_key(read_config())


def _tenants_key(config: Config, tenant: str) -> str:
    keys = config.auth.keys.get(tenant)
    if not keys:
        raise CommandError(f"The config has no key for tenant `{tenant}`.")
    return keys[0]


def _only_key(config: Config) -> str | None:
    tenants = [tenant for tenant, keys in config.auth.keys.items() if keys]
    if len(tenants) > 1:
        raise CommandError(f"The config has several tenants: {', '.join(tenants)}. Pass --tenant or --key.")
    return _tenants_key(config, tenants[0]) if tenants else None


def _configured_address(config: Config) -> str:
    host = _LOOPBACK_FOR_ANY.get(config.server.host, config.server.host)
    return host_and_port(host, config.server.port)


def _base_url(address: str) -> httpx.URL:
    address = address.rstrip("/").removesuffix("/v1")
    if "://" not in address:
        address = f"http://{address}"
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(f"{address}/v1/")
        has_valid_port = url.port is None or url.port < 2**16
        if url.scheme in ("http", "https") and url.host and has_valid_port:
            return url
    raise CommandError("--url: expected an address such as http://127.0.0.1:4000.")
