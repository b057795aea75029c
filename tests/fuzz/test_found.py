"""One case of each kind of fault that a wider search has found."""

import json

import pytest

from middleware.errors import ApiError
from proxy.upstreams.forms import read_form
from tests.dialects import candidate, chunk
from tests.fuzz.mutation import spelled
from tests.fuzz.rig import as_stream
from tests.fuzz.samples import CHAT, MESSAGES, REPLIES, RESPONSES, question
from tests.provider import assistant, calls, result, user

STOP = chunk({}, "stop")
WHOLE = REPLIES[CHAT][0][0]


def nested(depth):
    return f"nested {depth} deep"


def whole(**fields):
    return spelled(WHOLE | {"choices": [{"message": assistant("A", **fields), "finish_reason": "stop"}]})


def streamed(delta):
    return as_stream(CHAT, [chunk(delta), STOP])


def test_a_reply_that_cannot_be_read_is_the_providers_fault_and_is_not_stored(rig):
    cut_event = as_stream(RESPONSES, REPLIES[RESPONSES][0][1][:2]) + b'data: {"response"\n\n'
    for api, route, reply, settings in [
        (RESPONSES, "bridge", streamed({"images": [{}]}), {"stream": True}),
        (MESSAGES, "bridge", streamed({"thinking_blocks": [{"data": "E"}]}), {"stream": True}),
        (CHAT, "relay", streamed({"extra": [nested(450)]}), {"stream": True}),
        (CHAT, "relay", whole(extra=nested(450)), {}),
        (CHAT, "groq", whole(reasoning="hm", extra=nested(450)), {}),
        (RESPONSES, "relay", cut_event, {"stream": True, "conversation": "c"}),
    ]:
        with rig.replying(reply):
            status, body = rig.ask(api, route, question(api) | settings, "c")
        assert status == 502 or (settings and b"The provider" in body), body
        assert rig.call("GET", "/v1/conversations/c")[0] == 404


def test_an_absurd_usage_counts_as_none(rig):
    with rig.replying(spelled(WHOLE | {"usage": {"prompt_tokens": 10**400, "completion_tokens": 3}})):
        assert rig.ask(CHAT, "relay", question(CHAT), "c")[0] == 200
    usage = json.loads(rig.call("GET", "/v1/conversations/c")[1])["usage"]
    assert usage == {"input_tokens": 0, "cached_tokens": 0, "output_tokens": 3}


def test_what_a_lenient_provider_took_blocks_no_other(rig):
    nameless = assistant(None, tool_calls=[{"id": "k", "custom": {"input": "x"}}])
    deep = calls("k", arguments='{"a":' * 900 + "1" + "}" * 900)
    search = {"type": "web_search_call", "id": "ws", "status": "completed", "action": {"type": "new_kind"}}
    histories = [
        (CHAT, [{"role": "system"}, user("Hi")]),
        (CHAT, [user("Hi"), nameless, result("k")]),
        (CHAT, [user([{"type": "file", "file": {"filename": "a.pdf"}}])]),
        (CHAT, [user("Hi"), calls("k", arguments=r'{"a":"\ud83d"}'), result("k")]),
        (CHAT, [user("Hi"), assistant("Well"), {"role": "function", "content": "noon"}]),
        (CHAT, [user("Hi"), deep, result("k")]),
        (CHAT, [user("Hi"), assistant(None, function_call={"name": {"a": 1}}), user("And?")]),
        (CHAT, [user([{"type": "tool_use", "source": 1}])]),
        (RESPONSES, [user("Hi"), search, assistant("Oslo."), user("And?")]),
    ]
    for api, history in histories:
        field = "input" if api == RESPONSES else "messages"
        assert rig.ask(api, "relay", {field: history}, "c")[0] == 200
        rig.check_and_empty_store()


@pytest.mark.parametrize("route", ["anthropic", "gemini"])
def test_an_earlier_custom_call_goes_as_a_functions_where_there_are_no_others(rig, route):
    call = assistant(
        None, tool_calls=[{"id": "k", "type": "custom", "custom": {"name": "sh", "input": "ls"}}]
    )
    rig.ask(CHAT, "relay", {"messages": [user("Hi"), call, result("k")]}, "c")
    assert rig.ask(CHAT, route, question(CHAT), "c")[0] == 200
    assert b'{"content":"ls"}' in rig.sent.replace(b" ", b"")


def test_a_models_own_bad_signature_does_not_block_it(rig):
    reply = candidate({"text": "A", "thoughtSignature": 7}, finish="STOP")
    with rig.replying(spelled(reply)):
        assert rig.ask(CHAT, "gemini", question(CHAT, "Hi"), "c")[0] == 200
    assert rig.ask(CHAT, "gemini", question(CHAT), "c")[0] == 200


def form_with(headers):
    data = b"--b\r\nContent-Disposition: form-data; %b\r\n\r\n\r\n--b--" % headers
    return read_form(data, "multipart/form-data; boundary=b")


@pytest.mark.parametrize("name", [b"undefined''a", b"\0''a", b"utf-7''+2D0-"])
def test_a_name_in_a_form_that_cannot_be_decoded_is_refused(name):
    with pytest.raises(ApiError, match="`name` cannot be decoded"):
        form_with(b"name*=" + name)
