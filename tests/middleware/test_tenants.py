"""Embedded, one person's history never reaches another, however the app signs people in."""

from hashlib import sha256

import httpx
import pytest

from middleware import ConfigError, MemoryMiddleware, Policy, Recall
from middleware.embedded.tenants import tenant_from
from tests.harness import Threaded
from tests.provider import Provider, brief, user

BEARER = {"Authorization": "Bearer one-key"}


@pytest.fixture
def embed(running):
    def start(**options):
        provider = Provider()
        url = running(Threaded(MemoryMiddleware(provider, store="memory://", **options), lifespan="off")).url

        def say(text, headers=(), query="", conversation=True):
            """The prompt, or the refusal."""
            named = {"X-Conversation-Id": "c"} if conversation else {}
            body = {"model": "m", "messages": [user(text)]}
            response = httpx.post(
                f"{url}/v1/chat/completions{query}", json=body, headers=named | dict(headers), verify=False
            )
            return brief(provider.prompt) if response.is_success else response

        say.url = url
        return say

    return start


@pytest.mark.parametrize("header", ["Authorization", "X-Api-Key", "Api-Key"])
def test_by_default_each_api_key_has_its_own_memory(embed, header):
    say = embed()
    say("mine", {header: "a"})
    assert say("theirs", {header: "b"}) == ["theirs"]
    harmless = {
        "X-Idempotency-Key": "k",
        "X-Request-Id": "r",
        "X-Forwarded-For": "10.0.0.1",
        "traceparent": "t",
    }
    assert say("again", {header: "a"} | harmless, "?api-version=1") == ["mine", "A1", "again"]


@pytest.mark.parametrize("setting", [None, "header:Authorization"])
def test_an_api_keys_tenant_is_the_one_that_format_1_was_stored_under(setting):
    tenant = tenant_from(setting, app_state=tuple)
    scope = {"type": "http", "headers": [(b"authorization", b"Bearer k")], "query_string": b""}
    assert tenant(scope) == sha256(b"[('authorization', 'Bearer k')]").hexdigest()[:32]


@pytest.mark.parametrize(
    ("headers", "query"),
    [
        ({"X-Forwarded-User": "ada"}, ""),
        ({"Remote-User": "ada"} | BEARER, ""),
        ({"X-Goog-Iap-Jwt-Assertion": "ada"}, ""),
        ({"Cookie": ".AspNetCore.Cookies=ada"} | BEARER, ""),
        ({}, "?apiKey=ada"),
    ],
)
def test_a_request_that_may_carry_another_identity_is_refused_with_the_remedy(embed, headers, query):
    say = embed()
    refusal = say("mine", headers, query)
    assert (refusal.status_code, "header:NAME" in refusal.text) == (400, True)
    assert say("no memory", headers, query, conversation=False) == ["no memory"]


@pytest.mark.parametrize(
    ("tenant", "who"),
    [
        ("header:X-Forwarded-User", lambda name, noise: {"X-Forwarded-User": name, "Cookie": f"_ga={noise}"}),
        (" Cookie: sid ", lambda name, noise: {"Cookie": f"_ga={noise}; sid={name}"}),
    ],
)
def test_a_stated_tenant(embed, monkeypatch, tenant, who):
    monkeypatch.setenv("BACKSCROLL_TENANT", tenant)
    say = embed(api="/v1")
    say("mine", who("ada", 1))
    assert say("theirs", who("bob", 1)) == ["theirs"]
    assert say("again", who("ada", 2)) == ["mine", "A1", "again"]
    assert say("nobody's").status_code == 401
    assert httpx.get(f"{say.url}/v1/conversations", verify=False).status_code == 401


def test_a_shared_tenant(embed):
    say = embed(tenant="shared")
    say("mine", {"X-Forwarded-User": "ada"})
    assert say("ours", BEARER) == ["mine", "A1", "ours"]


@pytest.mark.parametrize(
    "options",
    [{"api": "/v1"}, {"tenant": "header:"}, {"tenant": "ada"}, {"context_window": -1}, {"max_body": 0}],
)
def test_bad_settings_are_refused_at_once(options):
    with pytest.raises(ConfigError):
        MemoryMiddleware(None, store="memory://", **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Policy("window", turns=-1),
        lambda: Policy("windows"),
        lambda: Recall(0),
        lambda: Policy("summary", turns="3"),
    ],
)
def test_a_bad_policy_made_in_code_is_refused_at_once(make):
    with pytest.raises(ValueError, match="must be"):
        make()


def test_state_that_outer_middleware_has_set_may_be_an_identity(running):
    inner = MemoryMiddleware(Provider(), store="memory://")

    async def signs_in(scope, receive, send):
        await inner(scope | {"state": {"account": "ada"}}, receive, send)

    url = running(Threaded(signs_in, lifespan="off")).url
    body = {"model": "m", "messages": [user("U")]}
    response = httpx.post(
        f"{url}/v1/chat/completions", json=body, headers={"X-Conversation-Id": "c"}, verify=False
    )
    assert (response.status_code, "account" in response.text) == (400, True)
