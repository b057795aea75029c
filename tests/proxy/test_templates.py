"""What litellm would send is learnt once, and serves only the requests that it is right for."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from proxy.config.environment import prepare_environment
from tests.provider import Slow


@pytest.fixture
def asked(monkeypatch):
    """The settings that litellm has been asked about."""
    prepare_environment()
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
