"""A field that asks for protection reaches the provider or is refused. It is never dropped."""

import openai
import pytest

from middleware.errors import ApiError
from middleware.wire import CHAT_OUT
from proxy.providers.fields import split_fields
from proxy.providers.protection import with_route_body

GATEWAY = {"model": "litellm_proxy/main"}


@pytest.fixture(params=["auto", "litellm"])
def via(request):
    return request.param


@pytest.mark.parametrize("chat_only", [False, True])
def test_a_gateway_gets_the_names_of_guardrails_and_policies(serve, provider, chat_only):
    client = serve(route=GATEWAY | {"chat_only": chat_only})
    asked = {"guardrails": ["pii"], "policies": ["hipaa"]}
    client.say("U1", extra_body=asked)
    client.respond("U2", extra_body=asked)
    client.sdk.embeddings.create(model="main", input="U3", extra_body=asked)
    assert [{name: request.get(name) for name in asked} for request in provider.requests] == [asked] * 3


def test_a_relayed_server_gets_its_own_fields(serve, provider):
    serve(route={"via": "auto"}).say("U1", extra_body={"safe_prompt": True})
    assert provider.requests[0]["safe_prompt"] is True


@pytest.mark.parametrize("fields", [{"safe_prompt": True}, {"google": {"safety_settings": [{}]}}])
def test_what_litellm_might_drop_is_refused(fields):
    assert split_fields(fields, CHAT_OUT.fields, "openai") == ({}, fields)
    with pytest.raises(ApiError, match="asks for protection"):
        split_fields(fields, CHAT_OUT.fields, "openai", through_litellm=True)


@pytest.mark.parametrize("route", [{}, {"chat_only": True}, {"model": "openai/gpt-5-codex"}], ids=str)
def test_openai_gets_moderation(serve, provider, route):
    client = serve(route=route)
    asked = {"moderation": {"model": "omni-moderation-latest"}}
    client.say("U1", extra_body=asked)
    client.respond("U2", extra_body=asked)
    assert [{name: request.get(name) for name in asked} for request in provider.requests] == [asked] * 2


EVERYWHERE = [
    ({"guardrails": [{"pii": {"extra_body": {"threshold": 1}}}]}, "guardrails"),
    ({"metadata": {"guardrails": ["pii"]}}, "metadata.guardrails"),
    ({"litellm_metadata": {"guardrails": ["pii"]}}, "litellm_metadata.guardrails"),
    ({"extra_body": {"guardrails": ["pii"]}}, "extra_body.guardrails"),
    ({"provider": {"zdr": True}}, "provider.zdr"),
    ({"provider": {"data_collection": "deny"}}, "provider.data_collection"),
    ({"cache": {"no-store": True}}, "cache.no-store"),
    ({"no-log": True}, "no-log"),
]
NOT_TRANSLATED = [
    ({"guardrails": ["pii"]}, "guardrails"),
    ({"safety_settings": [{"threshold": "BLOCK_LOW_AND_ABOVE"}]}, "safety_settings"),
    ({"guardrailConfig": {"guardrailIdentifier": "g"}}, "guardrailConfig"),
    ({"moderation": {"model": "omni-moderation-latest"}}, "moderation"),
    ({"inference_geo": "us"}, "inference_geo"),
]


@pytest.mark.parametrize(
    ("model", "cases"),
    [
        ("litellm_proxy/main", [*EVERYWHERE, ({"guardrail_config": {"language": "es"}}, "guardrail_config")]),
        ("openai/main", [*EVERYWHERE, ({"guardrails": ["pii"]}, "guardrails")]),
        ("anthropic/claude-sonnet-4-5", EVERYWHERE + NOT_TRANSLATED),
        ("gemini/gemini-2.5-flash", EVERYWHERE + NOT_TRANSLATED),
    ],
)
def test_what_cannot_pass_is_refused_by_name(serve, provider, model, cases):
    client = serve(route={"model": model})
    for fields, name in cases:
        for send in client.say, client.respond:
            with pytest.raises(openai.BadRequestError, match=f"`{name}` asks for protection"):
                send("U1", extra_body=fields)
    assert (provider.requests, client.stored()) == ([], [])


def test_asking_for_none_is_no_error(client):
    harmless = {"guardrails": [], "no-log": False, "provider": {"data_collection": "allow"}}
    assert client.say("U1", extra_body=harmless, metadata={"safety_team": "blue"}) == "A1"


def test_a_routes_extra_body_does_not_replace_what_the_client_asked_for():
    assert with_route_body({"top_k": 1, "guardrails": ["a"]}, {"top_k": 2}) == {
        "top_k": 2,
        "guardrails": ["a"],
    }
    with pytest.raises(ApiError, match="`guardrails` asks for protection"):
        with_route_body({"guardrails": ["a"]}, {"guardrails": ["b"]})
