"""Anthropic, Gemini and Azure through litellm, in their own wire formats."""

import json

import httpx
import openai
import pytest
import respx

from tests.provider import DONE, assistant, calls, chunk, result, system, user

TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": {"type": "object", "properties": {}}}}
]
BASE = "http://127.0.0.1:9"  # Never reached: respx answers for it.
ROUTES = {
    "claude": {"model": "anthropic/claude-sonnet-4-5", "api_base": f"{BASE}/anthropic"},
    "gemini": {"model": "gemini/gemini-3-pro-preview", "api_base": f"{BASE}/gemini"},
    "azure": {
        "model": "azure/deployment",
        "api_base": f"{BASE}/azure",
        "params": {"api_version": "2024-10-21"},
    },
}


@pytest.fixture
def wire(monkeypatch):
    import litellm
    from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler

    monkeypatch.setattr(litellm, "disable_aiohttp_transport", True)
    # litellm keeps this client for good, and later tests need one with our transport.
    monkeypatch.setitem(vars(litellm), "module_level_aclient", AsyncHTTPHandler())
    litellm.in_memory_llm_clients_cache.flush_cache()
    with respx.mock(assert_all_called=False) as router:
        routes = {name: router.post(url__startswith=route["api_base"]) for name, route in ROUTES.items()}
        router.route(host="127.0.0.1").pass_through()
        yield routes
    litellm.in_memory_llm_clients_cache.flush_cache()


@pytest.fixture
def client(serve, wire):
    return serve(routes=ROUTES | {"claude-window": ROUTES["claude"] | {"memory": {"policy": "window"}}})


def sent(route):
    return json.loads(route.calls.last.request.content)


def events(*items):
    body = "".join(f"event: {item.get('type', 'message')}\ndata: {json.dumps(item)}\n\n" for item in items)
    return httpx.Response(200, text=body, headers={"content-type": "text/event-stream"})


def claude(*blocks, stream=False, end=True):
    stop = "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn"
    usage = {"input_tokens": 5, "output_tokens": 2, "cache_read_input_tokens": 7}
    message = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "usage": usage,
    }
    if not stream:
        return httpx.Response(200, json=message | {"content": blocks, "stop_reason": stop})
    items = [{"type": "message_start", "message": message | {"content": []}}]
    for index, block in enumerate(blocks):
        empty, deltas = {
            "text": lambda b: ({"text": ""}, [{"type": "text_delta", "text": b["text"]}]),
            "tool_use": lambda b: (
                {"input": {}},
                [{"type": "input_json_delta", "partial_json": json.dumps(b["input"])}],
            ),
            "redacted_thinking": lambda b: ({}, []),
            "thinking": lambda b: (
                {"thinking": "", "signature": ""},
                [{"type": "thinking_delta", "thinking": letter} for letter in b["thinking"]]
                + [{"type": "signature_delta", "signature": b["signature"]}],
            ),
        }[block["type"]](block)
        items.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        items += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        items.append({"type": "content_block_stop", "index": index})
    ending = [
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    ]
    return events(*items, *ending * end)


def gemini(*parts, stream=False, end=True):
    candidate = {"content": {"role": "model", "parts": parts}, "index": 0} | (
        {"finishReason": "STOP"} if end else {}
    )
    body = {
        "candidates": [candidate],
        "usageMetadata": {"promptTokenCount": 5, "candidatesTokenCount": 2, "totalTokenCount": 7},
    }
    if stream:
        return httpx.Response(
            200, text=f"data: {json.dumps(body)}\r\n\r\n", headers={"content-type": "text/event-stream"}
        )
    return httpx.Response(200, json=body)


def azure(text, stream=False, end=True):
    if stream:
        body = chunk(choices=[], prompt_filter_results=[]) + chunk({"role": "assistant", "content": text})
        return httpx.Response(
            200,
            content=body + (chunk(finish="stop") + DONE) * end,
            headers={"content-type": "text/event-stream"},
        )
    choices = [{"index": 0, "message": assistant(text), "finish_reason": "stop"}]
    return httpx.Response(
        200, json={"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": choices}
    )


def says(name, text, **options):
    if name == "claude":
        return claude({"type": "text", "text": text}, **options)
    return gemini({"text": text}, **options) if name == "gemini" else azure(text, **options)


each_provider = pytest.mark.parametrize("name", ROUTES)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["json", "stream"])


@each_provider
@both_ways
def test_memory(client, wire, name, stream):
    wire[name].side_effect = [says(name, "first reply", stream=stream), says(name, "A2", stream=stream)]
    client.say(
        system("Be brief."),
        "first question",
        model=name,
        stream=stream,
        store=True,
        seed=1,
        presence_penalty=0,
        logit_bias={},
    )
    assert client.say("U2", model=name, stream=stream) == "A2"
    body = json.dumps(sent(wire[name]))
    assert body.count("Be brief.") == 1
    assert body.index("first question") < body.index("first reply") < body.index("U2")
    assert client.stored() == ["first question", "first reply", "U2", "A2"]


@each_provider
@both_ways
@pytest.mark.parametrize("status", [400, 401, 429, 500])
def test_errors(client, wire, name, stream, status):
    error = {
        "claude": {"type": "error", "error": {"type": "some_error", "message": "not today"}},
        "gemini": {"error": {"code": status, "message": "not today", "status": "SOME_ERROR"}},
        "azure": {"error": {"code": str(status), "message": "not today"}},
    }[name]
    wire[name].respond(status, json=error, headers={"retry-after": "7"})
    with pytest.raises(openai.APIStatusError) as caught:
        client.say("U1", model=name, stream=stream)
    assert (caught.value.status_code, caught.value.body["message"]) == (status, "not today")
    assert caught.value.response.headers["retry-after"] == "7"
    assert (wire[name].call_count, client.stored()) == (1, [])


@each_provider
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_stream_that_just_stops_is_interrupted(serve, wire, name, api):
    client = serve(routes={name: ROUTES[name] | {"chat_only": True}})
    wire[name].return_value = says(name, "Once", stream=True, end=False)
    with pytest.raises(openai.APIError):
        (client.say if api == "chat" else client.respond)("U1", model=name, stream=True)
    assert (client.stored(), client.messages()[1]["status"]) == (["U1", "Once"], "interrupted")


def test_streamed_usage_is_what_litellm_itself_reports(client, wire, monkeypatch):
    from proxy.upstreams import litellm_stream

    def usage():
        wire["claude"].return_value = says("claude", "A", stream=True)
        options = {"stream": True, "stream_options": {"include_usage": True}}
        *_, last = client.sdk.chat.completions.create(model="claude", messages=[user("U")], **options)
        counts = last.usage.prompt_tokens, last.usage.completion_tokens, last.usage.total_tokens
        return last.choices, counts, last.usage.prompt_tokens_details.cached_tokens

    ours = usage()
    monkeypatch.setattr(litellm_stream, "_PLAIN_ENDINGS", ())
    assert ours == usage() == ([], (12, 2, 14), 7)


THOUGHTS = [
    {"type": "thinking", "thinking": "one", "signature": "S1"},
    {"type": "redacted_thinking", "data": "R"},
    {"type": "thinking", "thinking": "", "signature": "S2"},
]
USE = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}}


@both_ways
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_anthropic_thinking_comes_back_in_the_open_turn_only(client, wire, stream, api):
    route = wire["claude"]
    route.side_effect = [claude(*THOUGHTS, USE, stream=stream), says("claude", "A1"), says("claude", "A2")]
    if api == "chat":
        client.say("U1", model="claude", stream=stream, tools=TOOLS, reasoning_effort="low")
        client.say(
            "U1", calls("toolu_1"), result("toolu_1"), model="claude", tools=TOOLS, reasoning_effort="low"
        )
    else:
        options = {
            "model": "claude",
            "tools": [{"type": "function", **TOOLS[0]["function"]}],
            "reasoning": {"effort": "low"},
        }
        client.respond("U1", stream=stream, **options)
        client.respond([{"type": "function_call_output", "call_id": "toolu_1", "output": "sunny"}], **options)
    assert sent(route)["messages"][1]["content"] == [*THOUGHTS, USE]
    client.say("U2", model="claude")
    assert sent(route)["messages"][1]["content"] == [USE]
    assert sent(route)["tools"]


@both_ways
def test_gemini_signatures_come_back_and_go_to_no_one_else(client, wire, provider, stream):
    call = {"functionCall": {"name": "weather", "args": {}}}
    wire["gemini"].side_effect = [
        gemini(call | {"thoughtSignature": "U0lH" * 30}, call, stream=stream),
        says("gemini", "A1"),
    ]
    client.say("U1", model="gemini", stream=stream, tools=TOOLS)
    ids = [call["id"].partition("__thought__")[0] for call in client.messages()[1]["tool_calls"]]
    client.say(*map(result, ids), model="gemini", tools=TOOLS)
    _, asked, answered = sent(wire["gemini"])["contents"]
    assert asked["parts"][0]["thoughtSignature"] == "U0lH" * 30
    assert len(asked["parts"]) == len(answered["parts"]) == 2
    client.say("U2")
    assert "U0lH" not in json.dumps(provider.prompt)


def test_a_switch_to_anthropic_makes_ids_valid_and_unique(client, wire, provider):
    provider.script.extend([calls("functions.weather:0"), "A1", calls("call_0"), calls("call_0"), "A2"])
    for message in "U1", result("functions.weather:0"), "U2", result("call_0"), result("call_0"):
        client.say(message)
    wire["claude"].return_value = says("claude", "A3")
    client.say("U3", model="claude")
    blocks = [block for message in sent(wire["claude"])["messages"] for block in message["content"]]
    uses = [block["id"] for block in blocks if block["type"] == "tool_use"]
    assert len(set(uses)) == 3
    assert uses == [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]


def test_anthropic_cache_markers(client, wire):
    def marked(*messages, model="claude", send=client.say, **options):
        wire["claude"].return_value = says("claude", "A")
        send(*messages, model=model, **options)
        body = sent(wire["claude"])
        blocks = body.get("system", []) + [
            block for message in body["messages"] for block in message["content"]
        ]
        return [block["text"] for block in blocks if "cache_control" in block]

    assert marked(system("S"), "U1") == ["S", "U1"]
    assert marked("U2") == ["S", "U2"]
    assert marked("U3", send=client.respond) == ["S", "U3"]
    assert marked(user([{"type": "text", "text": "own", "cache_control": {"type": "ephemeral"}}])) == ["own"]
    assert marked("U5", model="claude-window") == []
    assert marked("U6", id=None) == []
    wire["gemini"].return_value = says("gemini", "A")
    client.say("U7", model="gemini")
    assert "cache" not in json.dumps(sent(wire["gemini"])).lower()


def test_a_marker_goes_before_recalled_turns(serve, wire):
    memory = {"policy": "token_budget", "max_tokens": 20, "recall": {"max_tokens": 200}}
    client = serve(routes={"claude": ROUTES["claude"] | {"memory": memory}})
    for question, answer in ("geranium", "A1"), ("U2", "A2"), ("U3", "A3"), ("geranium?", "A4"):
        wire["claude"].return_value = says("claude", answer)
        client.say(question, model="claude")
    blocks = [block for message in sent(wire["claude"])["messages"] for block in message["content"]]
    assert [block["text"] for block in blocks if "cache_control" in block] == ["A3", "geranium?"]


@pytest.mark.parametrize(
    ("model", "variable"),
    [("gpt-4o-mini", "OPENAI"), ("claude-sonnet-4-5", "ANTHROPIC"), ("gemini/gemini-2.5-pro", "GEMINI")],
)
def test_a_missing_key_is_named(serve, wire, model, variable):
    client = serve(routes={"*": {"model": None, "api_base": None, "api_key": None}})
    with pytest.raises(openai.AuthenticationError, match=f"{variable}_API_KEY"):
        client.say("U1", model=model)
