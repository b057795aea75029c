"""Users' tokens."""

import base64
import json
import time

import jwt
import openai
import pytest
from starlette.responses import JSONResponse

from tests.harness import eventually
from tests.provider import Fail, assistant, brief, user

AUTH = {"keys": {"acme": ["test-key", "second-key"], "other": ["other-key"]}}
SECRET = {"system": "Secret rules."}


@pytest.fixture
def client(serve):
    return serve(auth=AUTH, route=SECRET, routes={"echo": {"model": "echo"} | SECRET})


def mint(client, **terms):
    response = client.http.post("/v1/users/ada/tokens", json=terms).raise_for_status()
    return client.with_key(response.json()["token"])


def test_it_opens_its_users_conversations_on_every_replica(client, serve, provider):
    client.as_user("ada").say("U1")
    ada = serve(auth=AUTH).with_key(mint(client).sdk.api_key)
    ada.say("U2")
    ada.respond("U3", id="new")
    ada.ask("U4")
    assert ada.stored() == ["U1", "A1", "U2", "A2", "U4", "A4"]
    assert ada.listed() == client.listed(user="ada") == ["c", "new"]
    assert "eyJ" not in str(provider.headers)


def test_it_opens_nothing_else(client, provider):
    client.as_user("bob").say("U1", id="bob's")
    client.say("U1", id="unowned")
    ada = mint(client)
    for conversation in "bob's", "unowned":
        with pytest.raises(openai.NotFoundError):
            ada.say("U2", id=conversation)
        for method in "GET", "DELETE":
            assert ada.http.request(method, f"/v1/conversations/{conversation}").status_code == 404
    assert ada.listed() == ada.listed(user="bob") == []
    for method, path in [
        ("GET", "/metrics"),
        ("GET", "/v1/users"),
        ("GET", "/v1/users/ada/note"),
        ("PUT", "/v1/users/ada/note"),
        ("DELETE", "/v1/users/ada"),
        ("POST", "/v1/users/ada/tokens"),
        ("POST", "/v1/embeddings"),
    ]:
        assert ada.http.request(method, path).status_code == 403, path
    with pytest.raises(openai.PermissionDeniedError):
        ada.as_user("bob").say("U2", id="bob's")
    assert ada.as_user("bob").http.get("/v1/conversations").status_code == 403
    with pytest.raises(openai.BadRequestError):
        ada.respond("U2", id=None, previous_response_id="resp_1")
    assert len(provider.requests) == 2


@pytest.mark.parametrize("conversation", ["c", None])
def test_it_is_never_shown_the_routes_system_prompt(serve, provider, conversation):
    routes = {"echo": {"model": "echo"} | SECRET}
    ada = mint(serve(auth=AUTH, route=SECRET | {"fallbacks": ["echo"]}, routes=routes))
    assert "Secret" not in ada.say("U1", id=conversation, model="echo")
    provider.script.append(Fail(503))
    with pytest.raises(openai.InternalServerError):
        ada.say("U2", id=conversation)
    # OpenAI repeats a request's instructions in its response.
    provider.respond = lambda body: JSONResponse(
        provider.response_for(assistant("A")) | {"instructions": body["instructions"]}
    )
    assert ada.respond("U3", id=conversation).instructions is None
    assert provider.requests[-1]["instructions"] == "Secret rules."
    if conversation:
        assert "Secret" not in str(ada.context())


@pytest.mark.parametrize("path", ["chat/completions", "messages", "responses"])
def test_nor_an_error_that_quotes_that_prompt(client, provider, path):
    provider.respond = lambda body: Fail(422, f"Invalid input: {body}")
    body = {"model": "main", "input" if path == "responses" else "messages": [user("U1")], "max_tokens": 9}
    assert "Secret rules" in client.http.post(f"/v1/{path}", json=body).text
    refused = mint(client).http.post(f"/v1/{path}", json=body)
    assert refused.status_code == 422
    assert "Secret" not in refused.text


def test_nor_the_prompt_for_summaries(serve, provider):
    memory = {"policy": "summary", "turns": 2, "summarizer": "summarizer", "prompt": "Secret brief."}
    client = serve(memory, auth=AUTH)
    provider.summarize = lambda _: Fail(422, "Invalid input: Secret brief.")
    ada = mint(client)
    for text in "U1", "U2", "U3":
        ada.say(text)
    eventually(lambda: "Secret" in str(client.context()["summary_status"]))
    assert ada.context()["summary_status"]["error"]["status"] == 422
    assert "Secret" not in str(ada.context())


def test_it_keeps_to_its_routes(client, provider):
    ada = mint(client, routes=["echo"])
    ada.say("U1", model="echo")
    with pytest.raises(openai.PermissionDeniedError, match="only for: echo"):
        ada.say("U2")
    body = {"model": "echo", "messages": [{"role": "user", "content": "U2"}]}
    assert ada.http.post("/main/v1/chat/completions", json=body).status_code == 403
    assert ada.http.get("/v1/conversations/c/context?route=main").status_code == 403
    assert ada.get("conversations/c/context")["route"] == "echo"
    assert [model.id for model in ada.sdk.models.list()] == ["echo"]
    assert not provider.requests


def test_it_keeps_to_its_rate(client, provider, monkeypatch):
    monkeypatch.setattr("proxy.server.rates._MINUTE", 1.5)
    ada = mint(client, requests_per_minute=2)
    assert [ada.http.get("/v1/models").status_code for _ in range(2)] == [200, 200]
    with pytest.raises(openai.RateLimitError) as refused:
        ada.say("U1")
    mint(client, requests_per_minute=2).say("U2")
    time.sleep(int(refused.value.response.headers["retry-after"]))
    ada.say("U3")
    assert brief(provider.prompt) == ["Secret rules.", "U2", "A1", "U3"]


def test_it_expires(client):
    ada = mint(client, expires_in=1)
    assert ada.listed() == []
    eventually(lambda: ada.http.get("/v1/conversations").status_code == 401)
    with pytest.raises(openai.AuthenticationError, match="expired"):
        ada.say("U1")
    assert client.listed() == []


def test_it_dies_with_the_key_that_minted_it(client, configure):
    first, second = mint(client), mint(client.with_key("second-key"))
    configure(auth={"keys": {"acme": ["second-key"]}})
    eventually(lambda: first.http.get("/v1/conversations").status_code == 401)
    assert second.listed() == []


def test_a_changed_one_is_refused(client):
    token = mint(client).sdk.api_key
    header, _, signature = token.split(".")
    claims = jwt.decode(token, options={"verify_signature": False})

    def with_claims(claims):
        payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().strip("=")
        return f"{header}.{payload}.{signature}"

    for changed in (
        with_claims(claims | {"sub": "bob"}),
        with_claims(claims | {"tenant": "other"}),
        with_claims(claims | {"tenant": ["acme"]}),
        with_claims([]),
        jwt.encode(claims, None, "none"),
        token[:-5],
        "eyJ",
    ):
        assert client.with_key(changed).http.get("/v1/conversations").status_code == 401


@pytest.mark.parametrize(
    "terms",
    [{"expires_in": 0}, {"expires_in": 10**6}, {"routes": []}, {"routes": ["mian"]}, {"route": ["main"]}, []],
)
def test_bad_terms_are_refused(client, terms):
    assert client.http.post("/v1/users/ada/tokens", json=terms).status_code == 400


@pytest.mark.parametrize("auth", [{}, {"forward": True}])
def test_minting_needs_a_key_of_ours(serve, auth):
    response = serve(auth=auth, route={"api_key": None}).http.post("/v1/users/ada/tokens")
    assert (response.status_code, response.json()["error"]["code"]) == (400, "tokens_unavailable")
