"""What litellm would send is learnt once, and serves only the requests that it is right for."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.dialects import gemini
from tests.differential import TwoWays
from tests.harness import Threaded
from tests.provider import Slow, user


@pytest.fixture
def asked(monkeypatch):
    """The settings that litellm has been asked about."""
    from proxy.upstreams.fast import template

    bodies, ask = [], template._ask_litellm

    async def ask_and_note(endpoint, request):
        bodies.append(request.body)
        return await ask(endpoint, request)

    monkeypatch.setattr(template, "_ask_litellm", ask_and_note)
    return bodies


def test_labels_and_limits_change_without_asking_again(serve, provider, asked):
    client = serve(route={"model": "azure/gpt-4o"})
    for number in range(5):
        own = {"user": f"u{number}", "prompt_cache_key": f"k{number}", "metadata": {"trace": f"t{number}"}}
        own["max_tokens"] = 600 + number
        client.say("U", id=None, **own)
        assert provider.requests[-1] == {
            "model": "gpt-4o",
            "messages": provider.prompt,
            "stream": False,
            **own,
        }
    assert len(asked) == 2


def test_a_setting_that_litellm_does_not_just_copy_is_asked_about_as_it_is(
    serve, provider, asked, monkeypatch
):
    import litellm

    transform = litellm.AzureOpenAIConfig.transform_request

    def transform_and_cap(*arguments, **named):
        body = transform(*arguments, **named)
        return body | {"max_tokens": min(body.get("max_tokens", 0), 700)}

    monkeypatch.setattr(litellm.AzureOpenAIConfig, "transform_request", transform_and_cap)
    client = serve(route={"model": "azure/gpt-4o"})
    for limit in 600, 800, 600:
        client.say("U", id=None, max_tokens=limit)
    assert [body["max_tokens"] for body in provider.requests] == [600, 700, 600]
    assert [body["max_tokens"] for body in asked] == [512, 1023, 600, 800]


@pytest.mark.parametrize("model", ["groq/llama", "azure/gpt-4o"])
def test_callers_who_arrive_together_ask_once_each_and_keep_their_own_keys(serve, provider, asked, model):
    client = serve(route={"model": model}, auth={"forward": True})
    provider.respond = lambda body: Slow(0.01, "A")
    keys = ["key-of-ann", "key-of-bob", "key-of-cy"] * 4
    callers = [client.with_key(key) for key in keys]
    with ThreadPoolExecutor(len(keys)) as pool:
        list(pool.map(lambda caller, key: caller.say(key, id=None), callers, keys))
    assert (len(asked), len(provider.requests)) == (3, len(keys))
    for body, headers in zip(provider.requests, provider.headers, strict=True):
        key = headers.get("api-key") or headers["authorization"].removeprefix("Bearer ")
        assert (key, headers["user-agent"]) == (body["messages"][0]["content"], "backscroll")


def test_the_address_and_the_key_come_from_litellms_variables(serve, provider, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_BASE", provider.url)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "from-the-environment")
    serve(route={"model": "deepseek/deepseek-chat", "api_base": None, "api_key": None}).say("U")
    (headers,) = provider.headers
    assert (headers["authorization"], headers["user-agent"]) == ("Bearer from-the-environment", "backscroll")


def test_a_certificate_is_checked_as_litellm_would(serve, running, provider, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    command = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    server = running(Threaded(provider, lifespan="off", ssl_keyfile=key, ssl_certfile=certificate))
    route = {"model": "hosted_vllm/qwen", "api_base": server.url.replace("http:", "https:")}
    client = serve(route=route, routes={"trusting": route | {"params": {"ssl_verify": str(certificate)}}})
    with pytest.raises(openai.APIStatusError, match="connection to the provider"):
        client.say("U")
    client.say("U", model="trusting")
    assert [headers["user-agent"] for headers in provider.headers] == ["backscroll"]


@pytest.mark.parametrize("variable", ["DISABLE_AIOHTTP_TRANSPORT", "LITELLM_HTTP2"])
def test_litellm_is_not_asked_if_it_could_not_be_stopped(serve, provider, monkeypatch, variable):
    monkeypatch.setenv(variable, "True")
    serve(route={"model": "xai/grok-4.3"}).say("U")
    assert [body["messages"][0]["content"] for body in provider.requests] == ["U"]
    assert provider.headers[0]["user-agent"] != "backscroll"


def test_each_turn_is_rewritten_once(serve, provider, asked, monkeypatch):
    import litellm

    seen, transform = [], litellm.XAIChatConfig.transform_request

    def transform_and_note(config, model, messages, *rest, **named):
        seen.extend(message["content"] for message in messages)
        return transform(config, model, messages, *rest, **named)

    monkeypatch.setattr(litellm.XAIChatConfig, "transform_request", transform_and_note)
    client = serve(route={"model": "xai/grok-4.3"})
    for number in range(5):
        client.say({"role": "user", "name": "ann", "content": f"U{number}"})
    assert len(provider.prompt) == 9
    assert seen.count("U0") == 2  # As the open turn, and then as history.


def test_asking_sends_nothing_even_if_the_stand_in_is_replaced(serve, provider):
    fixed = [{"role": "user", "content": "Always this"}]
    serve(route={"model": "hosted_vllm/qwen", "params": {"extra_body": {"messages": fixed}}}).say("U")
    assert [body["messages"] for body in provider.requests] == [fixed]


def doubling_tools(times):
    """A small schema that doubles this many times if each `$ref` is written out, as it is for Gemini."""
    definitions = {"d0": {"type": "string"}}
    for depth in range(times):
        halves = {name: {"$ref": f"#/$defs/d{depth}"} for name in "ab"}
        definitions[f"d{depth + 1}"] = {"type": "object", "properties": halves}
    schema = {"type": "object", "properties": {"all": {"$ref": f"#/$defs/d{times}"}}, "$defs": definitions}
    return [{"type": "function", "function": {"name": "grow", "parameters": schema}}]


def test_a_template_counts_at_the_size_that_litellm_gives_it(serve, running, asked):
    from proxy.upstreams.fast import template

    ways, tools = TwoWays(serve, running, "gemini/gemini-2.5-flash", gemini), doubling_tools(8)
    template._kept.clear()
    (sent,) = ways.run(lambda side: side.ask([user("U")], tools=tools), "fast").sent
    assert template._kept.currsize > 5 * len(json.dumps(sent["body"])) > 50 * len(json.dumps(tools))


@pytest.mark.parametrize("route", ["fast", "reference"])
def test_a_schema_that_would_grow_without_bound_is_refused(serve, running, route):
    ways = TwoWays(serve, running, "gemini/gemini-2.5-flash", gemini)
    side = ways.run(lambda side: side.ask([user("U")], tools=doubling_tools(13)), route)
    assert not side.sent
    assert side.got[0]["status"] == 400
    assert "`$ref`" in side.got[0]["error"]
