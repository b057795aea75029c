"""Where a model's name leads, and what the user is told when it cannot be served."""

import openai
import pytest
from starlette.responses import JSONResponse

from proxy.config import Source
from proxy.providers import packages
from proxy.routing import Routes
from tests.harness import Threaded
from tests.provider import assistant, user

ANY_MODEL = {"*": {"model": None, "api_base": None, "api_key": None}}


def upstream_for(model, config=b""):
    return Routes(Source().parse(config)).resolve("*", model).endpoints[0]


@pytest.fixture
def no_packages(monkeypatch):
    monkeypatch.setattr(packages, "find_spec", lambda name: None)


@pytest.mark.parametrize(
    "model",
    [
        "ft:gpt-4o-mini-2024-07-18:acme::9xYz",
        "ft:gpt-9:acme:tuned:1",
        "gpt-9-mini",
        "o9",
        "chatgpt-4o-latest",
    ],
)
def test_openais_models_get_its_key(serve, provider, monkeypatch, model):
    monkeypatch.setenv("OPENAI_API_KEY", "from-env")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    assert upstream_for(model).api_base == provider.url
    assert serve(routes=ANY_MODEL).say("U1", model=model) == "A1"
    assert (provider.requests[0]["model"], provider.headers[0]["authorization"]) == (model, "Bearer from-env")


def test_a_fine_tuned_model_has_the_window_of_its_base():
    routes = Routes(Source().parse(b""))
    assert routes.resolve("*", "ft:gpt-4o-mini-2024-07-18:acme::9xYz").memory.context_window == 128_000


@pytest.mark.parametrize(
    ("model", "provider_name", "key"),
    [
        ("ft:mistral-small-latest:1:2", "mistral", None),
        ("gpt-3.5-turbo-instruct", "text-completion-openai", "from-env"),
        ("ft:davinci-002:acme::1", "text-completion-openai", "from-env"),
        ("claude-sonnet-latest", "anthropic", None),
        ("gemini-9-pro", "gemini", None),
        ("models/gemini-2.5-flash", "gemini", None),
        ("gemini-embedding-001", "gemini", None),
        ("gpt-oss-20b", "", None),
    ],
)
def test_a_bare_name_finds_its_provider(monkeypatch, model, provider_name, key):
    monkeypatch.setenv("OPENAI_API_KEY", "from-env")
    upstream = upstream_for(model)
    assert (upstream.provider, upstream.api_key) == (provider_name, key)


def test_bare_gemini_goes_to_geminis_api(serve, running, monkeypatch):
    seen = []

    async def gemini(scope, receive, send):
        seen.append((scope["path"], dict(scope["headers"])[b"x-goog-api-key"]))
        candidate = {"content": {"role": "model", "parts": [{"text": "Hei"}]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 5, "candidatesTokenCount": 2, "totalTokenCount": 7}
        await JSONResponse({"candidates": [candidate], "usageMetadata": usage})(scope, receive, send)

    address = running(Threaded(gemini, lifespan="off")).url
    monkeypatch.setenv("GEMINI_API_KEY", "gemini-key")
    client = serve(route={"model": "gemini-2.5-flash", "api_base": address, "api_key": None})
    assert client.say("U1") == "Hei"
    assert seen == [("/models/gemini-2.5-flash:generateContent", b"gemini-key")]


def test_bare_gemini_names_its_key(serve, provider, monkeypatch):
    monkeypatch.setenv("GEMINI_API_BASE", provider.url)
    with pytest.raises(openai.AuthenticationError, match="GEMINI_API_KEY"):
        serve(routes=ANY_MODEL).say("U1", model="gemini-2.5-flash")


def test_bare_gemini_stays_on_vertex_where_that_is_what_is_set_up(monkeypatch):
    monkeypatch.setattr(packages, "find_spec", lambda name: object())
    with_params = b"routes: {'*': {params: {vertex_project: p}}}"
    assert upstream_for("gemini-2.5-flash", with_params).model == "vertex_ai/gemini-2.5-flash"
    monkeypatch.setenv("VERTEXAI_PROJECT", "p")
    assert upstream_for("gemini-2.5-flash").model == "vertex_ai/gemini-2.5-flash"
    monkeypatch.setenv("GEMINI_API_KEY", "k")
    assert upstream_for("gemini-2.5-flash").model == "gemini/gemini-2.5-flash"


@pytest.mark.parametrize(
    ("model", "remedy"),
    [
        ("vertex_ai/gemini-2.5-flash", r"litellm\[google\].*GOOGLE_APPLICATION_CREDENTIALS"),
        ("text-embedding-005", r"litellm\[google\]"),
        ("oci/cohere.command-latest", "pip install cryptography"),
        ("vllm/qwen", "hosted_vllm/"),
    ],
)
def test_a_missing_package_is_named(serve, no_packages, model, remedy):
    client = serve(route={"model": model})
    with pytest.raises(openai.BadRequestError, match=remedy):
        client.say("U1")
    assert client.stored() == []


def test_a_missing_package_does_not_stop_the_other_upstreams(serve, no_packages):
    vertex = {"model": "vertex_ai/gemini-2.5-flash", "fallbacks": ["main"]}
    client = serve(route={"fallbacks": ["vertex"]}, routes={"vertex": vertex})
    assert [client.say("U1"), client.say("U2", model="vertex")] == ["A1", "A2"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("model", "sent"),
    [("openai/gpt-5-codex", "gpt-5-codex"), ("o3-pro", "o3-pro"), ("openai/responses/x", "x")],
)
def test_a_responses_only_model_is_bridged_at_any_address(serve, provider, model, sent, stream):
    client = serve(route={"model": model})
    assert client.say("U1", stream=stream) == "A1"
    assert client.respond("U2").output_text == "A2"
    assert provider.paths == ["/v1/responses"] * 2
    assert [request["model"] for request in provider.requests] == [sent] * 2
    assert client.stored() == ["U1", "A1", "U2", "A2"]


@pytest.mark.parametrize(
    "route", [{"model": "openai/gpt-5-codex", "chat_only": True}, {"model": "litellm_proxy/gpt-5-codex"}]
)
def test_a_server_that_bridges_by_itself_gets_chat(serve, provider, route):
    client = serve(route=route)
    client.say("U1")
    client.say("U2")
    assert provider.paths == ["/v1/chat/completions"] * 2
    assert provider.prompt == [user("U1"), assistant("A1"), user("U2")]
