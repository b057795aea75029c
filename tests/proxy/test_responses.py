"""The Responses API, relayed, through litellm, and bridged to a chat-only upstream."""

import json

import openai
import pytest

from tests.harness import eventually
from tests.provider import (
    DONE,
    HANG,
    Fail,
    Raw,
    assistant,
    brief,
    calls,
    check_prompt,
    chunk,
    response_event,
    response_events,
    user,
)

TOOLS = [{"type": "function", "name": "weather", "parameters": {"type": "object", "properties": {}}}]
TENANTS = {"keys": {"a": ["test-key"], "b": ["other-key"]}}

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["json", "stream"])
every_way = pytest.mark.parametrize(
    "route", [{}, {"via": "litellm"}, {"chat_only": True}], ids=["relay", "litellm", "bridged"]
)


def output(call_id):
    return {"type": "function_call_output", "call_id": call_id, "output": "sunny"}


def texts(provider):
    """The words in the last prompt, in either dialect."""
    contents = (
        item.get("content") or "" for item in provider.prompt if item.get("role") in ("user", "assistant")
    )
    return [text for c in contents if (text := c if isinstance(c, str) else c[0]["text"])]


@every_way
@both_ways
def test_one_transcript_for_both_apis(serve, provider, route, stream):
    client = serve(route=route)
    client.say("U1")
    provider.script.append(calls("call_1", "call_2"))
    asked = client.respond("U2", stream=stream, tools=TOOLS, instructions="Be brief.")
    assert [item.call_id for item in asked.output if item.type == "function_call"] == ["call_1", "call_2"]
    assert (
        client.respond([output("call_1"), output("call_2")], stream=stream, tools=TOOLS).output_text == "A3"
    )
    assert texts(provider) == ["U1", "A1", "U2"]
    assert json.dumps(provider.requests[-1]).count("Be brief.") == 1
    assert provider.paths[-1] == ("/v1/chat/completions" if route.get("chat_only") else "/v1/responses")
    client.say("U3")
    expected = [
        "Be brief.",
        "U1",
        "A1",
        "U2",
        "call:call_1,call_2",
        "result:call_1",
        "result:call_2",
        "A3",
        "U3",
    ]
    assert brief(provider.prompt) == expected


@every_way
@both_ways
def test_previous_response_id_continues_or_branches(serve, provider, route, stream):
    client = serve(route=route)
    first = client.respond("U1", stream=stream)
    second = client.respond("U2", previous_response_id=first.id, stream=stream)
    client.respond("U2'", previous_response_id=first.id)
    assert texts(provider) == ["U1", "A1", "U2'"]
    client.respond("U3", previous_response_id=second.id)
    assert texts(provider) == ["U1", "A1", "U2", "A2", "U3"]
    assert client.stored() == ["U1", "A1", "U2", "A2", "U3", "A4"]
    assert not any("previous_response_id" in request for request in provider.requests)


@every_way
@both_ways
def test_item_references(serve, provider, route, stream):
    client = serve(route=route)
    provider.script.append(assistant("A1", reasoning_content="hm"))
    references = [
        {"type": "item_reference", "id": item.id} for item in client.respond("U1", stream=stream).output
    ]
    client.respond([user("U1"), *references, user("U2")])
    assert (client.stored(), client.superseded()) == (["U1", "A1", "U2", "A2"], [])
    assert "item_reference" not in json.dumps(provider.prompt)


@pytest.mark.parametrize("route", [{}, {"via": "litellm"}], ids=["relay", "litellm"])
@both_ways
def test_reasoning_and_built_in_tools_survive_for_their_own_model(serve, provider, route, stream):
    client = serve(route=route, routes={"other": {}})
    items = provider.response_for(assistant("A1", reasoning_content="hm"))["output"]
    items.insert(
        1,
        {
            "type": "web_search_call",
            "id": "ws_1",
            "status": "completed",
            "action": {"type": "search", "query": "q"},
        },
    )
    provider.script.append(items)
    client.respond("U1", stream=stream)
    client.respond("U2")
    assert [item.get("id") for item in provider.prompt[1:4]] == [item["id"] for item in items]
    assert provider.prompt[1]["encrypted_content"] == items[0]["encrypted_content"]
    client.respond("U3", model="other")
    assert provider.prompt[:3] == [user("U1"), assistant("A1", type="message"), user("U2")]


def test_text_after_a_call_is_bridged_to_a_valid_prompt(serve, provider):
    client = serve(route={"chat_only": True})
    call = {"index": 0} | calls("c1")["tool_calls"][0]
    provider.script.append(
        Raw([chunk({"tool_calls": [call]}), chunk({"content": "Checking."}, "tool_calls"), DONE])
    )
    client.respond("U1", stream=True, tools=TOOLS)
    client.respond([output("c1")], tools=TOOLS)
    check_prompt(provider.prompt)


def test_a_custom_tool_keeps_its_kind(client, provider):
    call = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "c1", "name": "shell", "input": "ls -l"}
    answer = {"type": "custom_tool_call_output", "call_id": "c1", "output": "a.txt"}
    provider.script.append([call])
    client.respond("U1")
    client.respond([user("U1"), call, answer])
    assert provider.prompt == [user("U1"), call, answer]


def test_a_shortened_result_is_of_its_calls_kind(serve, provider):
    client = serve({"policy": "token_budget", "max_tokens": 150})
    provider.script.append(
        [{"type": "custom_tool_call", "id": "ctc_1", "call_id": "c1", "name": "sh", "input": "ls"}]
    )
    client.respond("U1")
    client.respond([{"type": "custom_tool_call_output", "call_id": "c1", "output": "file " * 900}])
    client.respond("U2")
    assert [item["type"] for item in provider.prompt[1:3]] == ["function_call", "function_call_output"]


def test_images_in_results_are_counted_and_plain_replies_once(client, provider):
    image = [{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]
    call = {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"}
    client.respond([user("U1"), call, output("c1") | {"output": image}, assistant("word " * 400), user("U2")])
    assert 1400 < client.context()["tokens"] < 1500


def test_a_branch_is_restored_whole_though_its_turns_repeat(client, provider):
    provider.respond = lambda body: "OK"
    first, second = client.respond("yes"), client.respond("yes")
    client.respond("other", previous_response_id=first.id)
    client.respond("back", previous_response_id=second.id)
    assert texts(provider) == ["yes", "OK", "yes", "OK", "back"]


def test_a_stray_field_cannot_replace_a_bridged_prompt(serve, provider):
    serve(route={"chat_only": True}).respond("U1", extra_body={"messages": [user("forged")]})
    assert texts(provider) == ["U1"]


def test_images_cross_between_the_apis(client, provider):
    url = "data:image/png;base64,AAAA"
    client.respond([user([{"type": "input_text", "text": "U1"}, {"type": "input_image", "image_url": url}])])
    client.say(user([{"type": "image_url", "image_url": {"url": url}}]))
    assert provider.prompt[0]["content"] == [
        {"type": "text", "text": "U1"},
        {"type": "image_url", "image_url": {"url": url}},
    ]
    client.respond("U3")
    assert provider.prompt[2]["content"] == [{"type": "input_image", "image_url": url, "detail": "auto"}]


def test_an_item_that_the_provider_has_lost_is_sent_as_text(client, provider):
    client.respond("U1")
    provider.script.append(Fail(404, "Item with id 'msg_1' not found."))
    client.respond("U2")
    assert provider.prompt == [user("U1"), assistant("A1", type="message"), user("U2")]


def test_it_is_stored_before_completed_is_seen(client, provider):
    provider.script.append(Raw([*response_events(provider.response_for(assistant("A1"))), HANG]))
    with client.sdk.responses.create(model="main", input="U1", conversation="c", stream=True) as stream:
        next(event for event in stream if event.type == "response.completed")
        assert client.stored() == ["U1", "A1"]
    assert "conversation" not in provider.requests[0]


@pytest.mark.parametrize("route", [{}, {"via": "litellm"}], ids=["relay", "litellm"])
@pytest.mark.parametrize("ending", ["failed", "error", "closed", "left"])
def test_a_stream_that_does_not_complete_is_interrupted(serve, provider, ending, route):
    client = serve(route=route)
    response = provider.response_for(assistant("Once"))
    failed = response | {"status": "failed", "error": {"code": "server_error", "message": "overloaded"}}
    last = {
        "failed": [response_event("response.failed", response=failed)],
        "error": [response_event("error", message="overloaded", code="server_error")],
        "closed": [],
        "left": [HANG],
    }[ending]
    provider.script.append(Raw([*response_events(response)[:-2], *last]))
    with client.sdk.responses.create(model="main", input="U1", conversation="c", stream=True) as stream:
        next(event for event in stream if event.type == "response.output_text.delta")
        if ending != "left":
            with pytest.raises(openai.APIError):
                list(stream)
    assert eventually(client.stored) == ["U1", "Once"]
    assert client.messages()[1]["status"] == "interrupted"
    eventually(lambda: provider.open_streams == 0)


def test_an_incomplete_response_is_stored_like_a_length_finish(client, provider):
    provider.script.append(
        Raw(response_events(provider.response_for(assistant("Once")) | {"status": "incomplete"}))
    )
    assert client.respond("U1", stream=True).status == "incomplete"
    assert client.messages()[1]["status"] == "complete"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"previous_response_id": "resp_nope"}, "resp_nope"),
        ({"input": [{"type": "item_reference", "id": "msg_nope"}]}, "msg_nope"),
        ({"background": True}, "background"),
        ({"conversation": "another"}, "two different"),
        ({"input": [{"content": "no role"}]}, "role"),
    ],
)
def test_refusals(client, provider, fields, named):
    client.respond("U1")
    with pytest.raises(openai.BadRequestError, match=named):
        client.respond(**{"input": "U2"} | fields)
    assert len(provider.requests) == 1


def test_without_a_conversation_it_passes_through(client, provider):
    client.respond("U1", id=None, previous_response_id="resp_theirs")
    assert provider.requests == [{"model": "main", "input": "U1", "previous_response_id": "resp_theirs"}]


@pytest.mark.parametrize("id", [None, "c"])
def test_tenants_cannot_reach_each_others_responses(serve, provider, id):
    owner = serve(auth=TENANTS)
    other = owner.with_key("other-key")
    provider.script.append(assistant("secret", reasoning_content="hm"))
    response = owner.respond("U1")
    for fields in (
        {"previous_response_id": response.id},
        {"input": [{"type": "item_reference", "id": response.output[1].id}]},
        {"input": [{"id": response.output[1].id}]},
        {"tools": [{"type": "code_interpreter", "container": "cntr_1"}]},
    ):
        with pytest.raises(openai.BadRequestError):
            other.respond(**{"input": "U", "id": id} | fields)
    other.respond([user("U"), assistant("x", id=response.output[1].id, type="message")], id=id)
    assert response.output[1].id not in json.dumps(provider.requests[1:])


def test_echo(serve):
    client = serve(route={"model": "echo"})
    client.respond("My name is Ada.")
    with client.sdk.responses.stream(model="main", input="Who?", conversation="c") as stream:
        assert "user: My name is Ada." in stream.get_final_response().output_text


OPAQUE = [
    {"type": "compaction", "id": "cmp_1", "encrypted_content": "ENC"},
    {"type": "additional_tools", "tools": TOOLS},
    {"type": "configuration_update", "reasoning": {"effort": "low"}},
    {"type": "mcp_approval_request", "id": "mcpr_1", "name": "f", "arguments": "{}", "server_label": "s"},
    {"type": "not_invented_yet", "x": 1},
]


@pytest.mark.parametrize("item", OPAQUE, ids=lambda item: item["type"])
@pytest.mark.parametrize("position", [0, 1, 3])
def test_an_item_that_we_do_not_know_is_kept_in_place(client, provider, item, position):
    sent = [user("U1"), assistant("A", type="message"), user("U2")]
    sent.insert(position, item)
    client.respond(sent)
    assert provider.prompt == sent
    client.respond("U3")
    assert provider.prompt[:4] == sent


def test_hosted_calls_are_replayed_whole_to_their_own_model(client, provider):
    items = [
        {"type": "shell_call", "id": "sh_1", "call_id": "c1", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "id": "sho_1", "call_id": "c1", "output": [{"stdout": "a"}]},
        {"type": "program", "id": "pg_1", "call_id": "c2", "code": "f()", "fingerprint": "FP"},
        *provider.response_for(assistant("A1"))["output"],
    ]
    provider.script.append(items)
    client.respond("U1")
    client.respond("U2")
    assert provider.prompt == [user("U1"), *items, user("U2")]
    client.respond([user("U1"), *items, user("U3")])
    assert provider.prompt == [user("U1"), *items, user("U3")]


@pytest.mark.parametrize("id", [None, "c"])
@pytest.mark.parametrize("kind", ["web_search_call", "mcp_list_tools"])
def test_an_item_that_needs_an_id_gets_one_that_is_no_other_tenants(serve, provider, id, kind):
    client = serve(auth=TENANTS)
    sent = [user("U1"), {"type": kind, "id": "ws_1", "status": "completed"}, user("U2")]
    client.respond(sent, id=id)
    client.with_key("other-key").respond(sent, id=id)
    ids = {request["input"][1]["id"] for request in provider.requests}
    assert len(ids - {"ws_1"}) == 2


@every_way
@both_ways
def test_a_reply_names_its_conversation(serve, route, stream):
    client = serve(route=route)
    first = client.respond("U1", id=None, conversation="c", stream=stream)
    second = client.respond("U2", previous_response_id=first.id, stream=stream)
    assert (first.conversation.id, second.previous_response_id) == ("c", first.id)


def test_previous_response_id_fixes_the_parent_whatever_the_input_repeats(client):
    *_, last = (client.respond(f"U{n}") for n in (1, 2, 3))
    client.respond([user("U2"), assistant("A2"), user("U4")], previous_response_id=last.id)
    assert client.stored() == ["U1", "A1", "U2", "A2", "U3", "A3", "U4", "A4"]
