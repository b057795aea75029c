"""The rest of OpenAI's API: calls to a model without memory, and calls to what the provider keeps."""

import asyncio
import http.client
import threading
from collections import deque
from email.parser import BytesParser
from email.policy import HTTP
from typing import NamedTuple

import httpx
import openai
import pytest
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, StreamingResponse

from proxy.upstreams.forms import Part, read_form, write_form
from tests.harness import Threaded
from tests.loopback import eventually

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The SDK says so of its older calls.

SOUND = bytes(range(256)) * 8 + b"\r\n--not-a-boundary\r\n\r\n"
TENANTS = {"keys": {"a": ["test-key"], "b": ["other-key"]}}


class Seen(NamedTuple):
    line: str
    headers: Headers
    fields: dict  # A form's file is its name, its type and its bytes.


class Account:
    """A provider that answers any call, and remembers it."""

    def __init__(self):
        self.seen = []
        self.script = deque()

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        body, kind = await request.body(), request.headers.get("content-type", "")
        fields = _form(body, kind) if "multipart" in kind else await request.json() if body else {}
        line = f"{request.method} {request.url.path}?{request.url.query}".rstrip("?")
        self.seen.append(Seen(line, request.headers, fields))
        usual = JSONResponse({"id": "it", "text": "heard", "data": []}, headers={"x-request-id": "req_1"})
        await (self.script.popleft() if self.script else usual)(scope, receive, send)


def _form(body, kind):
    fields = {}
    for part in (
        BytesParser(policy=HTTP).parsebytes(f"content-type: {kind}\r\n\r\n".encode() + body).get_payload()
    ):
        content = part.get_payload(decode=True)
        value = (
            (part.get_filename(), part.get_content_type(), content)
            if part.get_filename()
            else content.decode()
        )
        fields.setdefault(part.get_param("name", header="content-disposition"), []).append(value)
    return fields


@pytest.fixture
def account(running):
    fake = Account()
    fake.url = running(Threaded(fake, lifespan="off")).url + "/v1"
    return fake


@pytest.fixture
def start(serve, account):
    """Every route leads to `account`."""

    def start(route=None, routes=None, **settings):
        routes = {"summarizer": {}, "omni-*": {"model": "openai/*"}} | (routes or {})
        routes = {name: {"api_base": account.url} | fields for name, fields in routes.items()}
        main = {"api_base": account.url, "model": "openai/real"} | (route or {})
        return serve(route=main, routes=routes, **settings)

    return start


def refusal(call, *args, **kwargs):
    with pytest.raises(openai.APIStatusError) as caught:
        call(*args, **kwargs)
    return caught.value


def test_a_call_to_a_model_goes_to_its_route(start, account):
    sdk = start(auth=TENANTS).sdk
    picture = ("a.png", b"PNG", "image/png")
    sdk.completions.create(model="main", prompt="Once", suffix="end")
    sdk.moderations.create(model="main", input="text")
    sdk.images.generate(model="main", prompt="a cat", moderation="low")
    sdk.images.edit(model="main", prompt="a hat", image=[picture, picture])
    sdk.images.create_variation(model="main", image=picture)
    sdk.audio.speech.create(model="main", input="Hello", voice="alloy")
    sdk.audio.translations.create(model="main", file=("a.wav", SOUND))
    sdk.responses.compact(model="main", input="U1")
    paths = "completions moderations images/generations images/edits images/variations audio/speech"
    paths += " audio/translations responses/compact"
    assert [seen.line for seen in account.seen] == [f"POST /v1/{path}" for path in paths.split()]
    for seen in account.seen:
        assert seen.fields["model"] in ("real", ["real"])
        assert seen.headers["authorization"] == "Bearer provider-key"
    assert account.seen[0].fields == {"model": "real", "prompt": "Once", "suffix": "end"}
    assert account.seen[2].fields["moderation"] == "low"
    assert account.seen[3].fields["image[]"] == [("a.png", "image/png", b"PNG")] * 2


def test_a_call_with_no_model_has_the_default_or_its_routes(start, account):
    client = start()
    client.sdk.moderations.create(input="text")
    client.sdk.with_options(base_url=f"{client.url}/main/v1").images.generate(prompt="a cat")
    assert [seen.fields["model"] for seen in account.seen] == ["omni-moderation-latest", "real"]
    assert "needs a `model`" in refusal(client.sdk.images.generate, prompt="a cat").message


@pytest.mark.parametrize("repeats", [1, 1000])
def test_an_upload_arrives_as_it_was_sent(start, account, repeats):
    raw = start().sdk.audio.transcriptions.with_raw_response.create(
        model="main",
        file=("réunion 1.wav", SOUND * repeats, "audio/wav"),
        prompt="Déjà\r\nvu",
        timestamp_granularities=["word", "segment"],
    )
    assert raw.parse().text == "heard"
    assert (raw.headers["x-served-by"], raw.headers["x-provider-request-id"]) == ("main", "req_1")
    assert account.seen[0].fields == {
        "model": ["real"],
        "file": [("réunion 1.wav", "audio/wav", SOUND * repeats)],
        "prompt": ["Déjà\r\nvu"],
        "timestamp_granularities[]": ["word", "segment"],
    }


@pytest.mark.parametrize("charset", ["latin-1", "unknown"])
def test_a_forms_text_keeps_its_bytes(charset):
    part = Part("prompt", b"d\xe9j\xe0", None, f"text/plain; charset={charset}")
    written = write_form({"prompt": [part]})()
    assert read_form(asyncio.run(written.as_bytes()), written.content_type) == {"prompt": [part]}


def test_a_bad_upload_is_refused(start, account):
    client = start(server={"max_body": 1000})
    assert refusal(client.sdk.audio.transcriptions.create, model="main", file=SOUND).status_code == 413
    part = b'--b\r\ncontent-disposition: form-data; name="model"\r\n\r\nmain\r\n'
    for kind, body in [
        ("", part + b"--b--"),
        ("; boundary=b", part),
        ("; boundary=b", b"--b\r\n\r\nx\r\n--b--"),
    ]:
        headers = {"content-type": f"multipart/form-data{kind}"}
        response = client.http.post("/v1/audio/transcriptions", content=body, headers=headers)
        assert response.json()["error"]["code"] == "invalid_form"
    assert not account.seen


def speech(account, then):
    """Scripts a reply whose second half waits for `then`. The event is set when the provider stops."""
    stopped = threading.Event()

    async def pieces():
        try:
            yield SOUND
            yield await then()
        finally:
            stopped.set()

    account.script.append(StreamingResponse(pieces(), media_type="audio/mpeg"))
    return stopped


def speak(client):
    return client.sdk.audio.speech.with_streaming_response.create(model="main", input="Hi", voice="alloy")


def test_speech_is_heard_before_it_ends(start, account):
    heard = []

    async def once_heard():
        while not heard:
            await asyncio.sleep(0.01)
        return b"end"

    speech(account, once_heard)
    with speak(start()) as response:
        for piece in response.iter_bytes():
            heard += [piece]
    assert (response.headers["content-type"], b"".join(heard)) == ("audio/mpeg", SOUND + b"end")


def test_a_client_that_leaves_stops_the_provider(start, account):
    stopped = speech(account, lambda: asyncio.sleep(60))
    with speak(start()) as response:
        next(response.iter_bytes())
    eventually(stopped.is_set)


def test_a_reply_that_stops_short_does_not_look_whole(start, account):
    speech(account, lambda: asyncio.sleep(60))
    with speak(start({"timeout": 0.3})) as response, pytest.raises(Exception, match="incomplete"):
        response.read()


def test_a_fallback_answers_and_errors_are_the_providers(start, account):
    client = start({"fallbacks": ["summarizer"]})
    error = {"error": {"message": "provider-key is tired"}}
    tired = JSONResponse(error, 429, {"retry-after": "30", "x-request-id": "req_2"})
    account.script.append(tired)
    for _ in range(2):
        client.sdk.audio.transcriptions.create(model="main", file=("a.wav", SOUND))
    assert [seen.fields["model"] for seen in account.seen] == [["real"], ["summarizer"], ["summarizer"]]
    assert account.seen[1].fields["file"][0][2] == SOUND

    account.script.append(tired)
    failure = refusal(client.sdk.moderations.create, input="text")
    assert (failure.status_code, failure.body["message"]) == (429, "[key] is tired")
    assert failure.response.headers["x-provider-request-id"] == "req_2"


def test_fields_follow_the_rules_of_chat(start, account):
    route = {
        "model": "litellm_proxy/real",
        "pass": {"headers": ["x-team"], "fields": ["tags"]},
        "params": {"extra_headers": {"x-site": "eu"}, "extra_body": {"policies": ["strict"]}},
    }
    sdk = start(route).sdk
    extra = {"extra_body": {"api_base": "elsewhere", "mock_response": "x", "tags": "t"}}
    extra["extra_headers"] = {"x-team": "blue", "x-other": "no", "traceparent": "00-1-2-01"}
    sdk.completions.create(model="main", prompt="Once", **extra)
    sdk.audio.transcriptions.create(model="main", file=SOUND, **extra)
    for seen, own in zip(account.seen, ("prompt", "file"), strict=True):
        assert seen.fields.keys() == {"model", own, "tags", "policies"}
        sent = [seen.headers.get(name) for name in ("x-team", "x-site", "traceparent", "x-other")]
        assert sent == ["blue", "eu", "00-1-2-01", None]

    protected = {"extra_body": {"metadata": {"guardrails": ["pii"]}}}
    for failure in (
        refusal(sdk.completions.create, model="main", prompt="Once", **protected),
        refusal(sdk.audio.transcriptions.create, model="main", file=SOUND, **protected),
    ):
        assert "asks for protection" in failure.message
    assert "api_base" in refusal(sdk.files.list, extra_query={"api_base": "elsewhere"}).message


@pytest.mark.parametrize("model", ["echo", "anthropic/claude-sonnet-4-5"])
def test_a_route_of_another_protocol_says_so(start, account, model):
    client = start({"model": model})
    sdk = client.sdk.with_options(base_url=f"{client.url}/main/v1")
    for failure in refusal(sdk.images.generate, prompt="a cat"), refusal(sdk.files.list):
        assert failure.status_code == 400
        assert "'main' cannot serve" in failure.message
    assert not account.seen


KEPT = {
    "POST /v1/files": lambda sdk: sdk.files.create(file=("a.jsonl", b"{}"), purpose="batch"),
    "GET /v1/files?limit=2": lambda sdk: sdk.files.list(limit=2),
    "GET /v1/files/file-1/content": lambda sdk: sdk.files.content("file-1"),
    "DELETE /v1/files/file-1": lambda sdk: sdk.files.delete("file-1"),
    "POST /v1/batches": lambda sdk: sdk.batches.create(
        input_file_id="file-1", endpoint="/v1/responses", completion_window="24h"
    ),
    "POST /v1/vector_stores/vs_1/search": lambda sdk: sdk.vector_stores.search("vs_1", query="q"),
    "GET /v1/responses/resp_1": lambda sdk: sdk.responses.retrieve("resp_1"),
    "POST /v1/responses/resp_1/cancel": lambda sdk: sdk.responses.cancel("resp_1"),
    "GET /v1/chat/completions": lambda sdk: sdk.chat.completions.list(),
}


@pytest.mark.parametrize(
    ("auth", "key"),
    [
        ({}, "provider-key"),
        ({"keys": {"a": ["test-key", "k"]}}, "provider-key"),
        ({"forward": True}, "test-key"),
    ],
)
def test_what_is_kept_is_reached_with_a_key_of_ones_own(start, account, auth, key):
    client = start({"model": "litellm_proxy/real"}, auth=auth)
    account.script.extend(JSONResponse({"data": [], "output": []}) for _ in KEPT)
    for call in KEPT.values():
        call(client.sdk)
    assert [seen.line for seen in account.seen] == list(KEPT)
    assert {seen.headers["authorization"] for seen in account.seen} == {f"Bearer {key}"}
    assert account.seen[0].fields.keys() == {"file", "purpose"}
    assert account.seen[4].fields.keys() == {"input_file_id", "endpoint", "completion_window"}
    assert client.http.get("/v1/files/file-1/content").headers["content-security-policy"] == "sandbox"


@pytest.mark.parametrize(
    ("settings", "headers", "who"),
    [
        ({"auth": TENANTS}, {}, "other tenants"),
        ({}, {"X-User-Id": "ann"}, "other users"),
        ({"clients": ["open-webui"]}, {"X-OpenWebUI-User-Id": "ann"}, "other users"),
        ({"identify": {"user": ["header:X-Person"]}}, {"X-Person": "ann"}, "other users"),
    ],
)
def test_what_is_kept_is_refused_under_a_shared_key(start, account, settings, headers, who):
    sdk = start(**settings).sdk.with_options(default_headers=headers)
    reference = [{"type": "item_reference", "id": "msg_1"}]
    for call in (
        *KEPT.values(),
        lambda sdk: sdk.responses.compact(model="main", previous_response_id="resp_1"),
        lambda sdk: sdk.responses.compact(model="main", input=reference),
    ):
        failure = refusal(call, sdk)
        assert (failure.status_code, failure.code) == (403, "shared_provider_key")
        assert who in failure.message
    for call in sdk.responses.create, sdk.responses.input_tokens.count:
        assert "share" in refusal(call, model="main", input="U1", previous_response_id="resp_1").message
        assert "share" in refusal(call, model="main", input=reference).message
    assert not account.seen


def test_only_a_request_that_names_a_user_shares_the_key_with_users(serve, provider):
    client = serve(identify={"user": ["body:user"]})
    assert "share" in refusal(client.respond, "U1", id=None, previous_response_id="r", user="ann").message
    client.respond("U1", id=None, previous_response_id="r")
    assert [request["previous_response_id"] for request in provider.requests] == ["r"]


def test_strangers_cannot_list_what_is_kept(start, account):
    sdk = start(auth={"anonymous": True}).sdk
    assert "anonymous" in refusal(sdk.files.list).message
    sdk.responses.compact(model="main", previous_response_id="resp_1")
    assert [seen.line for seen in account.seen] == ["POST /v1/responses/compact"]


def test_a_users_token_opens_none_of_these(start, account):
    client = start(auth={"keys": {"a": ["test-key-that-is-long-enough-to-sign-tokens"]}})
    minted = client.with_key("test-key-that-is-long-enough-to-sign-tokens").http.post(
        "/v1/users/ann/tokens", json={}
    )
    sdk = client.with_key(minted.json()["token"]).sdk
    assert refusal(sdk.files.list).code == "beyond_token"
    assert refusal(sdk.images.generate, model="main", prompt="a cat").code == "beyond_token"
    assert not account.seen


def test_a_background_response_that_could_not_be_fetched_is_refused(serve):
    assert "share" in refusal(serve(auth=TENANTS).respond, "U1", id=None, background=True).message


@pytest.mark.parametrize(
    ("other", "auth"),
    [({"api_key": "another-key"}, {}), ({"model": "groq/llama"}, {"forward": True})],
)
def test_an_account_is_never_guessed(start, account, other, auth):
    client = start(routes={"other": other}, auth=auth)
    assert refusal(client.sdk.files.list).code == "ambiguous_route"
    client.sdk.with_options(base_url=f"{client.url}/main/v1").files.list()
    assert len(account.seen) == 1


def test_no_other_path_reaches_the_provider(start, account):
    client = start()
    paths = "fine_tuning/jobs organization/users realtime/client_secrets key/generate filesystem files//x"
    paths += " files/../organization/users files/%2e%2e/key/generate files/a%3Fb=c files/..%2fkey"
    for path in paths.split():
        for method in ("GET", "POST"):
            connection = http.client.HTTPConnection(
                "127.0.0.1", httpx.URL(client.url).port
            )  # It keeps the dots.
            connection.request(method, f"/v1/{path}")
            assert connection.getresponse().status == 404, path
            connection.close()
    assert client.http.delete("/v1/models/main").status_code == 404
    assert client.http.get("/v1/files", headers={"anthropic-version": "2023-06-01"}).status_code == 404
    assert not account.seen
