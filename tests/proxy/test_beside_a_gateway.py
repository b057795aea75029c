"""What passes between a client and a provider beside the API itself, and who is said to have answered."""

import json
import time
from email.utils import formatdate

import openai
import pytest
from starlette.datastructures import Headers

from middleware.errors import ApiError, ConfigError
from proxy.config import Route, Source
from proxy.routing.access import endpoint_of
from proxy.upstreams import rests
from tests.claude import Claude
from tests.harness import Threaded
from tests.loopback import eventually
from tests.provider import DONE, Fail, Provider, Raw, chunk

TRACE = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "tracestate": "a=1,b=2"}
PASS = {"pass": {"headers": ["X-Team"], "fields": ["guardrails", "tags"]}}
SPARE = {"route": {"fallbacks": ["spare"]}, "routes": {"spare": {}}}


class Watched:
    """A provider that notes each request, and has an id and a rate limit in each response."""

    def __init__(self, app):
        self.app = app
        self.headers = []

    async def __call__(self, scope, receive, send):
        self.headers.append(Headers(scope=scope))
        added = [(b"x-request-id", b"req_%d" % len(self.headers)), (b"x-ratelimit-remaining-tokens", b"9")]

        async def send_with_headers(message):
            await send(message | {"headers": message["headers"] + added} if "status" in message else message)

        await self.app(scope, receive, send_with_headers)


@pytest.fixture
def watched(running):
    def start(model):
        is_claude = model.startswith("anthropic/")
        fake = Watched(Claude() if is_claude else Provider())
        url = running(Threaded(fake, lifespan="off")).url
        fake.route = {"model": model, "api_base": url if is_claude else f"{url}/v1"}
        return fake

    return start


def post(client, api, stream=False, headers=None, **fields):
    messages = [{"role": "user", "content": "U"}]
    body = {"input": messages} if api == "responses" else {"messages": messages, "max_tokens": 99}
    body |= {"model": "main", "stream": stream, **fields}
    return client.http.post(f"/v1/{api}", json=body, headers={"x-conversation-id": "c", **(headers or {})})


@pytest.mark.parametrize("via", ["auto", "litellm"])
@pytest.mark.parametrize(
    "model", ["openai/m", "litellm_proxy/m", "deepseek/m", "anthropic/claude-sonnet-4-5"]
)
def test_on_every_way(serve, watched, model, via):
    fake = watched(model)
    client = serve(route=fake.route | PASS | {"chat_only": model == "litellm_proxy/m"})
    is_from_rust = via == "litellm" and model.startswith("anthropic/")  # The next test has that.
    for api in ["chat/completions", "responses"] + ([] if is_from_rust else ["messages"]):
        for stream in False, True:
            own = f"{api} {stream}"  # A template must not keep an earlier request's.
            fields = {"guardrails": [{"pii": own}], "tags": [own]}
            response = post(client, api, stream, TRACE | {"x-team": own, "x-other": "no"}, **fields)
            assert response.status_code == 200, (own, response.text)
            sent = [fake.headers[-1].get(name) for name in (*TRACE, "x-team", "x-other")]
            assert sent == [*TRACE.values(), own, None]
            assert {name: fake.app.requests[-1].get(name) for name in fields} == fields
            assert response.headers["x-served-by"] == "main"
            assert response.headers["x-provider-request-id"] == f"req_{len(fake.headers)}"
            assert response.headers["x-ratelimit-remaining-tokens"] == "9"
    post(client, "chat/completions")
    assert {*TRACE, "x-team"}.isdisjoint(fake.headers[-1].keys())
    assert "tags" not in fake.app.requests[-1]


def test_litellms_own_connections_take_headers_and_refuse_fields(serve, watched):
    fake = watched("anthropic/claude-sonnet-4-5")
    client = serve(route=fake.route | PASS | {"via": "litellm"})
    assert "cannot pass `guardrails`" in post(client, "messages", guardrails=["pii"]).text
    assert not fake.headers
    for number, stream in enumerate([False, True], 1):
        response = post(client, "messages", stream, TRACE | {"x-team": "blue"})
        assert [fake.headers[-1][name] for name in (*TRACE, "x-team")] == [*TRACE.values(), "blue"]
        assert "via" in fake.headers[-1]
        assert response.headers["x-provider-request-id"] == f"req_{number}"
        assert response.headers["x-ratelimit-remaining-tokens"] == "9"


def test_a_routes_extra_body_is_never_left_out(serve, claude):
    route = claude.route | {"via": "litellm", "params": {"extra_body": {"inference_geo": "eu"}}}
    assert "chat_only" in post(serve(route=route), "messages").json()["error"]["message"]
    assert not claude.requests
    post(serve(route=route | {"chat_only": True}), "messages").raise_for_status()
    assert claude.requests[0]["inference_geo"] == "eu"


@pytest.mark.parametrize("via", ["auto", "litellm"])
@pytest.mark.parametrize("stream", [False, True])
def test_an_error_says_whose_it_is(serve, watched, stream):
    fake = watched("openai/m")
    client = serve(route=fake.route)
    in_a_200 = Raw([b'data: {"error": {"message": "overloaded"}}\n\n'])
    for number, failure in enumerate([Fail(429), in_a_200 if stream else Fail(500)], 1):
        fake.app.script.append(failure)
        response = post(client, "chat/completions", stream)
        assert response.is_error
        assert response.headers["x-served-by"] == "main"
        assert response.headers["x-provider-request-id"] == f"req_{number}"


def test_the_log_and_a_browser_learn_who_answered(serve, provider, watched, monkeypatch):
    spare = watched("openai/m").route
    client = serve(route={"fallbacks": ["süd"]}, routes={"süd": spare}, server={"cors_origins": ["*"]})
    lines = []
    monkeypatch.setattr("proxy.telemetry.access_log.write", lambda *new: lines.extend(new))
    provider.script.append(Fail(503))
    client.say("U1", headers={"origin": "https://app.example"})
    assert client.headers["x-served-by"] == "s%C3%BCd"
    assert "X-Served-By, X-Provider-Request-Id" in client.headers["access-control-expose-headers"]
    eventually(lambda: lines)
    assert [lines[0][name] for name in ("route", "served_by", "provider_request_id")] == [
        "main",
        "süd",
        "req_1",
    ]


def test_a_stream_that_opens_with_comments_names_its_only_route(client, provider):
    provider.script.append(Raw([b": wait\n\n", 0.05, chunk({"content": "A"}), chunk(finish="stop"), DONE]))
    client.say("U1", stream=True)
    assert client.headers["x-served-by"] == "main"


def test_a_fallback_passes_only_what_it_names(serve, provider):
    client = serve(route=PASS | {"fallbacks": ["spare"]}, routes={"spare": {}})
    provider.script.append(Fail(404))
    client.say("U1", headers={"x-team": "blue"}, extra_body={"tags": ["t"]})
    assert [headers.get("x-team") for headers in provider.headers] == ["blue", None]
    assert [request.get("tags") for request in provider.requests] == [["t"], None]

    provider.script.append(Fail(404))
    with pytest.raises(openai.NotFoundError):
        client.say("U2", extra_body={"guardrails": ["pii"]})
    assert len(provider.requests) == 3  # The fallback would have gone without the guardrail.


def test_a_field_that_cannot_be_added_is_refused(serve, provider):
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "aws_region_name": "us-east-1"}
    pytest.importorskip("botocore")
    route = {"model": "bedrock/amazon.nova-lite-v1:0", "api_key": None, "params": keys}
    response = post(serve(route=route | PASS), "chat/completions", guardrails=["pii"])
    assert (response.status_code, provider.headers) == (400, [])
    assert "cannot pass `guardrails`" in response.text


def test_a_passed_header_must_be_text(serve, provider):
    client = serve(route=PASS)
    assert post(client, "responses", headers={"x-team": b"\xff"}).status_code == 400
    assert post(client, "responses", headers={"x-team": "équipe".encode(), "tracestate": b"\xff"}).is_success
    assert dict(provider.headers[0].raw)[b"x-team"] == "équipe".encode()


def parse(route):
    return Source("config.yaml").parse(json.dumps({"routes": {"main": route}}).encode())


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("headers", "Authorization x-api-key api-key Cookie x-litellm-api-key Helicone-Auth x-goog-api-key"),
        ("headers", "Host X-Forwarded-For Helicone-Target-Url OpenAI-Organization OpenAI-Project x-*"),
        ("headers", "Content-Length Transfer-Encoding Via x-litellm-timeout x-litellm-num-retries a:b"),
        ("fields", "api_key API_BASE base_url aws_secret_access_key vertex_credentials azure_ad_token"),
        ("fields", "mock_response fallbacks extra_headers extra_body litellm_metadata custom_llm_provider"),
        ("fields", "model messages stream input conversation num_retries disable_global_guardrails a.b"),
    ],
)
def test_what_can_never_be_named(kind, names):
    for name in names.split():
        with pytest.raises(ConfigError, match=f"routes.main.pass: `{kind}` cannot name"):
            parse({"pass": {kind: [name]}})


def test_what_can_be_named():
    headers = ["x-litellm-tags", "x-litellm-trace-id", "helicone-user-id", "anthropic-beta", "baggage"]
    fields = ["guardrails", "policies", "tags", "metadata", "user", "provider", "safety_settings"]
    passed = parse({"pass": {"headers": headers, "fields": fields}}).routes["main"].passed
    assert (passed.headers, passed.fields) == (headers, fields)
    with pytest.raises(ConfigError, match="in both"):
        parse({"pass": {"fields": ["guardrails"]}, "params": {"extra_body": {"guardrails": ["pii"]}}})


def models_asked(provider):
    return [request["model"] for request in provider.requests]


@pytest.mark.parametrize("via", ["auto", "litellm"])
def test_a_route_rests_for_as_long_as_it_asked(serve, provider):
    client = serve(**SPARE)
    client.say("U0")
    provider.script.append(Fail(429, headers={"retry-after": "1"}))
    client.say("U1")
    client.say("U2")
    assert client.headers["x-served-by"] == "spare"
    time.sleep(1)
    client.say("U3")
    assert models_asked(provider) == ["main", "main", "spare", "spare", "main"]


def test_when_all_are_resting_all_are_tried(serve, provider):
    client = serve(**SPARE)
    provider.script.extend([Fail(500), Fail(429, headers={"retry-after": "30"})])
    assert post(client, "responses").status_code == 500
    assert post(client, "responses").headers["x-served-by"] == "main"


def test_one_callers_fault_rests_nothing_for_others(serve, provider):
    client = serve(**SPARE, auth={"forward": True})
    provider.script.extend([Fail(401), "A", Fail(400), "A", Fail(429, "Limit 6000, Requested 7000"), "A"])
    client.with_key("bad-key").say("U", id=None)
    for _ in range(3):
        client.say("U", id=None)
    assert models_asked(provider) == ["main", "spare"] * 3 + ["main"]


def test_a_rest_outlives_a_reload_unless_its_route_is_mended(serve, configure, provider):
    client = serve(**SPARE)
    provider.script.append(Fail(401, headers={"retry-after": "60"}))
    client.say("U1")
    for marker, change, expected in [("a", {}, "spare"), ("b", {"api_key": "new-key"}, "main")]:
        configure(route=SPARE["route"] | change, routes={"spare": {}, marker: {}})
        eventually(lambda: client.http.get(f"/v1/models/{marker}").is_success)  # noqa: B023
        client.say("U")
        assert client.headers["x-served-by"] == expected


def test_the_length_of_a_rest(monkeypatch):
    now = 0
    monkeypatch.setattr(rests, "monotonic", lambda: now)
    main, spare = (endpoint_of(name, Route(), f"openai/{name}") for name in ("main", "spare"))
    kept = rests.Rests()

    def rest_after(**headers):
        nonlocal now
        for _ in range(3):  # At once, as calls that were under way do.
            kept.note_failure(main, "/responses", ApiError(503, "down", headers=headers))
        began = now
        while kept.in_order([main, spare], "/responses")[0] is spare:
            now += 1
        return now - began

    assert [rest_after() for _ in range(6)] == [5, 10, 20, 40, 60, 60]
    kept.note_success(main, "/responses")
    assert rest_after(**{"retry-after": "soon"}) == 5
    assert [rest_after(**{"retry-after": value}) for value in ("0", "nan", "7", "1e9")] == [0, 0, 7, 300]
    assert rest_after(**{"retry-after-ms": "1500", "retry-after": "9"}) == 2
    assert 25 < rest_after(**{"retry-after": formatdate(time.time() + 30, usegmt=True)}) <= 30
