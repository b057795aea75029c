"""The fast way from chat to Anthropic against litellm."""

import json

import pytest
from starlette.responses import JSONResponse

from middleware.wire import CHAT_OUT, sse
from proxy.upstreams.fast import anthropic_chat
from tests.claude import (
    USAGE,
    check_request,
    event,
    events_of,
    failure,
    message_of,
    stream,
    text,
    thought,
    use,
)
from tests.differential import CITY, PICTURE, SEEDS, TOOLS, Said, TwoWays, chat, tool_loop
from tests.provider import assistant, calls, result, system, user
from tests.proxy.test_fast_ways import ASIDE, FILE, FROM_THE_SDK, JSON, MARKED, QUESTION, SCHEMA, check_each

SONNET = "anthropic/claude-sonnet-4-5"
EFFORT = {"reasoning_effort": "low"}
THINKING = {"extra_body": {"thinking": {"type": "enabled", "budget_tokens": 1024}}}
STOP = {"stop": ["END"], "extra_body": {"top_k": 5}}
ONE_CALL = {"tools": TOOLS, "parallel_tool_calls": False}

# For each model, what else its conversations may have.
MODELS = {
    SONNET: [EFFORT, THINKING, SCHEMA, JSON],
    "anthropic/claude-haiku-4-5": [STOP, ONE_CALL],
    "anthropic/claude-opus-4-7": [EFFORT, SCHEMA, ONE_CALL],
    "anthropic/not-a-claude": [STOP],
}


def signed(words, signature="U0lH"):
    return thought(words) | {"signature": signature}


def reply(message, is_streamed):
    """As Anthropic's own do, a stream's last delta has the details of its ending."""
    if not is_streamed:
        return JSONResponse(message)
    ending = {name: message[name] for name in message if name.startswith("stop_") or name == "container"}
    *events, _, stop = events_of(message)
    return stream([*events, event("message_delta", delta=ending, usage=message["usage"]), stop])


def answer(said, body, path):
    blocks = [signed(said.thought)] if said.thought else []
    blocks += [text(said.text)] if said.text else []
    blocks += [use(id, city="Oslo") for id in said.calls]
    ending = {"stop_reason": "max_tokens"} if said.is_cut_short else {}
    return reply(message_of(blocks, **ending), body.get("stream"))


@pytest.fixture
def two_ways(serve, running):
    return lambda model=SONNET, **route: TwoWays(serve, running, model, answer, path="", **route)


@pytest.mark.parametrize("model", MODELS)
def test_conversations(two_ways, model):
    ways = two_ways(model)
    for seed in SEEDS:  # Each model has other conversations.
        ways.compare(chat(seed + len(SEEDS) * list(MODELS).index(model), extras=MODELS[model]))


@pytest.mark.parametrize("resends", [False, True])
def test_a_long_tool_loop_has_only_its_end_rewritten(two_ways, monkeypatch, resends):
    sizes = []
    rewrite = anthropic_chat.anthropic_messages_pt

    def counted(messages, *rest):
        sizes.append(len(messages))
        return rewrite(messages, *rest)

    monkeypatch.setattr(anthropic_chat, "anthropic_messages_pt", counted)
    side = two_ways().compare(tool_loop(resends, rounds=20))
    assert ("[Cleared]" in str(side.sent[-1])) == resends
    assert sum(sizes) < 200  # The requests have over 500 messages between them.


def link(url):
    return {"type": "image_url", "image_url": {"url": url}}


def tool(name):
    return {"type": "function", "function": {"name": name, "parameters": CITY}}


def call(arguments):
    function = {"name": "weather", "arguments": arguments}
    return assistant(None, tool_calls=[{"id": "c1", "type": "function", "function": function}])


DEVELOPER = {"role": "developer", "content": "D"}
LOOP = [user("U"), calls("c1"), result("c1")]
UNUSUAL = [
    ([user("U1"), user("U2")], {}),
    ([assistant("Hello"), user("U")], {}),
    ([user("U1"), assistant("A1 "), assistant("A2\n"), user(" ")], {}),
    ([user("U1"), assistant([text("A1 ")]), user("U2"), assistant(""), user("U3")], {}),
    ([system("S1"), DEVELOPER, system([text("S2"), text("S3")]), user("U")], {}),
    ([DEVELOPER, user("U")], {}),
    ([system([MARKED]), user("U1"), assistant("A1"), user([MARKED])], {}),
    (QUESTION, {"extra_body": {"cache_control": {"type": "ephemeral"}}}),
    ([user([link("https://example.com/a.png"), PICTURE])], {}),
    (LOOP, {}),
    ([system("S"), user("U"), calls("c1", "c2"), result("c1"), result("c2", [text("See:"), PICTURE])], {}),
    (LOOP, {"tools": []}),
    ([*LOOP, assistant("A"), user("U2")], {"stream": True}),
    ([*LOOP, assistant("A"), *LOOP], {"tools": TOOLS}),
    ([user("U"), FROM_THE_SDK, result("c1", ""), user("And?")], {"tools": TOOLS}),
    ([user("U"), call('{"role":"assistant","content":[1]}'), result("c1"), assistant("A"), user("U")], {}),
    ([user("U"), call(""), result("c1", [text("See:"), PICTURE]), assistant("A"), user("U")], {}),
    ([user("U"), calls("c1", thinking_blocks=[thought("Unsigned")]), result("c1")], EFFORT),
    (QUESTION, {"tool_choice": "none", "tools": TOOLS, "n": 1, "stop": None}),
]
UNKNOWN = [
    (ASIDE, {}),
    ([user("U"), assistant("Prefill ")], {}),
    ([user("U"), assistant("Prefill", prefix=True)], {}),
    ([user([FILE])], {}),
    ([user([{"type": "file", "file": {"file_id": "file_1"}}])], {}),
    ([user("U"), calls("functions.weather:0"), result("functions.weather:0")], {}),
    ([user("U"), calls("c1", "c1"), result("c1"), result("c1")], {}),
    ([user("U"), call('{"city": "Oslo"}{"city": "Rome"}'), result("c1")], {}),
    ([user("U1"), assistant("A", tool_calls=[]), user("U2")], {}),
    ([user("U"), assistant("A", provider_specific_fields={"compaction_blocks": [text("C")]}), user("U")], {}),
    (QUESTION, {"tools": [tool("weather.today")]}),
    (QUESTION, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
    (QUESTION, {"web_search_options": {"search_context_size": "low"}}),
]


def test_history_with_unanswered_calls_that_share_an_id(two_ways):
    def talk(side):
        for question, said in ("U1", Said(calls=["c1"])), ("U2", Said(calls=["c1"])), ("U3", Said("A ")):
            side.ask([user(question)], said, memory=True)
        side.ask([user("U4")], memory=True)

    body = two_ways().compare(talk).sent[-1]["body"]
    check_request(body)
    assert [message["role"] for message in body["messages"]] == ["user", "assistant"] * 3 + ["user"]
    assert [each["name"] for each in body["tools"]] == ["dummy_tool"]


def test_unusual_requests(two_ways):
    check_each(two_ways(), UNUSUAL, is_fast=True)


def test_what_the_way_does_not_know_goes_through_litellm(two_ways):
    check_each(two_ways(), UNKNOWN, is_fast=False)
    check_each(two_ways("anthropic/not-a-claude"), [(QUESTION, SCHEMA)], is_fast=False)  # JSON by a tool.


def test_pictures_that_litellm_would_fetch_are_left_to_it(two_ways, monkeypatch):
    ways = two_ways()
    ways.compare(lambda side: side.ask(QUESTION))  # This imports litellm.
    for name in "async_format_pdf_links", "async_inline_remote_media":
        monkeypatch.setattr(f"litellm.llms.anthropic.chat.transformation.{name}", fetched)
    for url in "http://127.0.0.1/a.png", "https://127.0.0.1/a.PDF?page=1":
        check_each(ways, [([user([link(url)])], {})], is_fast=False)


async def fetched(messages, **_):
    """Stands in for litellm's downloads."""
    return [user([PICTURE])] if "127.0.0.1" in str(messages) else messages


def test_litellm_is_left_to_modify_params(two_ways, monkeypatch):
    ways = two_ways()
    ways.compare(lambda side: side.ask(LOOP, **THINKING))
    monkeypatch.setattr("litellm.modify_params", True)
    assert "thinking" not in ways.compare(lambda side: side.ask(LOOP, **THINKING), False).sent[0]["body"]


@pytest.mark.parametrize(
    ("params", "is_fast"),
    [
        ({"max_tokens": 3000, "extra_headers": {"anthropic-beta": "context-1m-2025-08-07"}}, True),
        ({"drop_params": True, "reasoning_effort": "low"}, True),
        ({"extra_body": {"mcp_servers": []}}, False),
        ({"cache_control_injection_points": [{"location": "message", "index": 0}]}, False),
    ],
)
def test_a_routes_params(two_ways, params, is_fast):
    two_ways(params=params).compare(chat(1), is_fast)


def test_litellm_is_left_to_drop_markers_over_the_limit(two_ways):
    ways = two_ways(params={"drop_params": True})
    check_each(ways, [([user([MARKED] * 5)], {}), ([system([MARKED] * 5), user("U")], {})], is_fast=False)


def marked_in(body):
    blocks = body.get("system", []) + [block for message in body["messages"] for block in message["content"]]
    return [block.get("text") or block["type"] for block in blocks if "cache_control" in block]


def test_cache_markers_are_where_litellm_puts_them(two_ways):
    def talk(side):
        side.ask([system("S"), DEVELOPER, user("geranium")], Said("A1"), memory=True)
        side.ask([user("U2")], Said("A2"), memory=True)
        side.ask([user("U3")], Said("A3"), memory=True)
        side.ask([user("geranium?")], Said(calls=["c1"]), memory=True)
        side.ask([result("c1")], memory=True)

    memory = {"policy": "token_budget", "max_tokens": 20, "recall": {"max_tokens": 200}}
    *_, recalling, answering = two_ways(memory=memory).compare(talk).sent
    assert marked_in(recalling["body"]) == ["D", "A3", "geranium?"]
    assert marked_in(answering["body"]) == ["D", "A3", "tool_result"]


CITED = text("A", citations=[{"type": "char_location", "cited_text": "B", "document_index": 0}])
HIDDEN = {"type": "redacted_thinking", "data": "U0lH"}
SEARCH = use("srvtoolu_1", "web_search", query="Oslo") | {"type": "server_tool_use"}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
IN_FULL = USAGE | {"service_tier": "standard", "inference_geo": "global", "server_tool_use": None}
IN_FULL["cache_creation"] = {"ephemeral_5m_input_tokens": 2, "ephemeral_1h_input_tokens": 0}
COUNTED = USAGE | {"output_tokens_details": {"thinking_tokens": 3}}
DECLINED = {"type": "refusal", "category": "cyber", "explanation": "No."}
REPLIES = [
    message_of([text("Once "), text("🌧️\u2028")], usage=IN_FULL, stop_details=None, container=None),
    message_of([signed("Hm"), HIDDEN, text("A"), signed("So", "S2"), HIDDEN, text("B")], usage=COUNTED),
    message_of(
        [signed("One two three"), use("c1", city="Tromsø"), use("c2") | {"caller": {"type": "direct"}}]
    ),
    message_of([signed(""), text("A")]),
    message_of([use("c1", n=10**30)], stop_reason="end_turn"),
    message_of([use("c1", city="Os")], stop_reason="max_tokens"),
    message_of([text("A")], stop_reason="stop_sequence", stop_sequence="END"),
    message_of([text("A")], stop_reason="model_context_window_exceeded"),
    message_of([], stop_reason="refusal", stop_details=DECLINED),
    message_of([text("A")], stop_reason="refusal"),
    message_of([CITED]),
    message_of([text("A"), SEARCH, FOUND], usage=USAGE | {"server_tool_use": {"web_search_requests": 1}}),
    message_of([text("A")], stop_reason="pause_turn", container={"id": "k1"}),
    message_of([text("A")], usage=USAGE | {"iterations": [USAGE | {"type": "message"}] * 2}),
]


def without_nulls(fields):
    """Nor the id and the time, which each way makes up."""
    made_up = ("id", "created") if "choices" in fields else ()
    return {name: value for name, value in fields.items() if value is not None and name not in made_up}


@pytest.mark.parametrize("is_streamed", [False, True])
def test_each_field_of_a_reply(two_ways, is_streamed):
    def talk(side):
        body = {"model": side.route, "messages": QUESTION, "stream": is_streamed}
        if is_streamed:
            body["stream_options"] = {"include_usage": True}
        for message in REPLIES:
            side.script = [reply(message, is_streamed)]
            lines = side.client.http.post("/v1/chat/completions", json=body).raise_for_status().content
            for line in lines.removesuffix(b"\n\ndata: [DONE]\n\n").split(b"\n\n"):
                side.got.append(json.loads(line.removeprefix(b"data: "), object_hook=without_nulls))
        side.ask(QUESTION, Said(), stream=is_streamed)

    two_ways().compare(talk)


@pytest.mark.parametrize(("memory", "resends"), [(False, True), (True, False), (True, True)])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_tool_loop_with_thinking_moves_between_the_ways(serve, claude, memory, resends, is_streamed):
    client = serve(routes={"fast": claude.route, "reference": claude.route | {"via": "litellm"}})
    headers = {"X-Conversation-Id": "c"} if memory else {}
    history, news = [], [system("S"), user("U")]
    for step, route in enumerate(["fast", "reference", "fast", "reference", "fast"]):
        claude.script.append([thought(f"T{step}"), text("A"), HIDDEN, use(f"c{step}", city="Oslo")])
        history += news
        body = {"model": route, "messages": history if resends else news, "tools": TOOLS, **EFFORT}
        response = client.http.post(
            "/v1/chat/completions", json=body | {"stream": is_streamed}, headers=headers
        )
        decoder = CHAT_OUT.decoder()
        if is_streamed:
            for data in sse.payloads(response.raise_for_status().content):
                decoder.feed(data)
        else:
            decoder.read(response.raise_for_status().content)
        history.append(decoder.reply())
        news = [result(f"c{step}")]
    assert [each["user-agent"] == "backscroll" for each in claude.headers] == [True, False, True, False, True]
    kinds = [[block["type"] for block in message["content"]] for message in claude.prompt[1::2]]
    assert kinds == [["thinking", "text", "redacted_thinking", "tool_use"]] * 4


def test_a_refusal_keeps_its_status_and_its_words(two_ways):
    def talk(side):
        for status in 400, 401, 402, 403, 404, 413, 429, 500, 529:
            for is_streamed in False, True:
                side.ask(QUESTION, failure(status, "some_error", "not today"), stream=is_streamed)
                assert side.got[-1] == {"status": status, "error": "not today"}

    two_ways().compare(talk)


def test_a_failure_under_a_200(two_ways):
    opening, ping, start, *words, _, _, _ = events_of(message_of([text("Once")]))
    busy = {"error": {"type": "overloaded_error", "message": "Overloaded"}}

    def reported(side):
        side.ask(QUESTION, stream([opening, ping, start, event("error", **busy)]), stream=True)
        side.ask(QUESTION, stream([opening, start, *words, event("error", **busy)]), stream=True)

    def broken(side):  # litellm has other words for these.
        side.ask(QUESTION, JSONResponse({"type": "error"} | busy))
        side.ask(QUESTION, JSONResponse({"content": 5}))
        side.ask(QUESTION, stream([opening, start, *words, b"data: {broken\n\n"]), stream=True)
        side.ask(QUESTION, stream([opening, start, *words]), stream=True, memory=True)

    ways = two_ways()
    assert [each["status"] for each in ways.compare(reported).got] == [500, None]
    side = ways.run(broken, "fast")
    assert side.got == [
        {"status": 500, "error": "Overloaded"},
        {"status": 502, "error": "The provider sent a malformed reply."},
        {"status": None, "error": "The provider sent a malformed reply."},
        {"status": None, "error": "The provider's stream ended before the reply did."},
    ]
    assert [each["status"] for each in ways.client.messages(side.conversation)][1] == "interrupted"
