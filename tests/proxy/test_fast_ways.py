"""Each fast way for chat against litellm, which is the reference for what leaves and what comes back."""

import json

import pytest
from starlette.responses import JSONResponse, RedirectResponse

from tests.dialects import ARGUMENTS, COMPATIBLE, candidate, chunk, completion, gemini
from tests.differential import CITY, PICTURE, SEEDS, TOOLS, Said, TwoWays, chat, events, tool_loop
from tests.provider import Raw, assistant, calls, result, system, user

STOP = {"stop": ["END"], "top_p": 0.5}
EFFORT = {"reasoning_effort": "low"}
JSON = {"response_format": {"type": "json_object"}}
OWN = {"extra_body": {"top_k": 5, "repetition_penalty": 1.1}}

# For each model, what else its conversations may have.
MODELS = {
    "azure/gpt-4o": {"extras": [STOP, JSON, {"prompt_cache_key": "k1"}]},
    "azure/gpt-5-mini": {"extras": [JSON]},
    "azure/o3": {"extras": [EFFORT]},
    "deepseek/deepseek-v4-pro": {"extras": [STOP, EFFORT, JSON]},
    "fireworks_ai/qwen3p8-max": {"extras": [STOP, OWN], "pictures": False},
    "gemini/gemini-2.5-flash": {"extras": [STOP, EFFORT]},
    "gemini/gemini-3.5-flash": {"extras": [EFFORT, JSON]},
    "groq/openai/gpt-oss-120b": {"extras": [STOP, EFFORT]},
    "hosted_vllm/Qwen/Qwen3-8B": {"extras": [STOP, JSON, OWN]},
    "mistral/magistral-medium-latest": {"extras": [STOP, JSON], "pictures": False},
    "openrouter/anthropic/claude-sonnet-4.5": {"extras": [STOP, OWN]},
    "openrouter/openai/gpt-4o": {"extras": [STOP, JSON, OWN]},
    "together_ai/Qwen/Qwen3.5-9B": {"extras": [STOP, JSON, OWN]},
    "xai/grok-4.3": {"extras": [JSON]},
}


@pytest.fixture
def two_ways(serve, running):
    def start(model, **route):
        answer = COMPATIBLE.get(model.partition("/")[0], gemini)
        return TwoWays(serve, running, model, answer, **route)

    return start


@pytest.mark.parametrize("model", MODELS)
def test_conversations(two_ways, model):
    ways = two_ways(model)
    for seed in SEEDS:  # Each model has other conversations.
        ways.compare(chat(seed + len(SEEDS) * list(MODELS).index(model), **MODELS[model]))


@pytest.mark.parametrize("model", {model.partition("/")[0]: model for model in MODELS}.values())
def test_a_long_tool_loop(two_ways, model):
    two_ways(model).compare(tool_loop(resends=list(MODELS).index(model) % 2))


GEMINI, GROQ, VLLM = "gemini/gemini-3.5-flash", "groq/llama-3.3-70b-versatile", "hosted_vllm/qwen"
QUESTION = [user("U")]
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
SCHEMA = {"response_format": {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}}
MARKED = {"type": "text", "text": "U", "cache_control": {"type": "ephemeral"}}
FILE = {"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBERg==", "filename": "a.pdf"}}
SHARP = {"type": "image_url", "image_url": PICTURE["image_url"] | {"detail": "high"}}
LINK = {"type": "image_url", "image_url": {"url": "https://generativelanguage.googleapis.com/v1beta/files/a"}}
ASIDE = [user("U1"), assistant("A1"), system("S"), user("U2")]
SIGNED = [user("U"), calls("c1__thought__U0lH"), result("c1__thought__U0lH")]
FROM_THE_SDK = calls("c1", refusal=None, annotations=[], audio=None, function_call=None)


def check_each(ways, requests, is_fast):
    """Each request is its messages and its settings, and is sent with memory and without."""
    for messages, settings in requests:
        for memory in False, True:
            ways.compare(lambda side: side.ask(messages, memory=memory, **settings), is_fast)  # noqa: B023


UNKNOWN = {
    "azure/gpt-4o": [([user([FILE])], {}), (QUESTION, {"n": 2}), (SIGNED, {})],
    "fireworks_ai/qwen3p8-max": [(ASIDE, {}), (QUESTION, JSON | {"tools": TOOLS})],
    GEMINI: [
        (ASIDE, {}),
        ([user([FILE])], {}),
        ([user([SHARP])], {}),
        ([user([LINK])], {}),
        (QUESTION, {"extra_body": {"tools": [{"googleSearch": {}}]}}),
    ],
    "gemini/gemini-4-argon": [(QUESTION, {"max_tokens": 200_000})],
    "gemini/gemini-2.5-flash-image": [(QUESTION, {})],
    "gemini/gemma-3-27b-it": [([system("S"), *QUESTION], {})],
    GROQ: [(QUESTION, SCHEMA), (QUESTION, JSON | STREAM)],
    "mistral/pixtral-large-latest": [([user([PICTURE])], {})],
}
UNUSUAL = [
    ([user("U1"), user("U2")], {}),
    ([assistant("Hello"), user("U")], {}),
    ([user("U"), assistant("Prefill")], {}),
    ([user("U1"), assistant("A1"), assistant("A2"), user(" ")], {}),
    ([user("U"), FROM_THE_SDK, result("c1", ""), user("And?")], {"tools": TOOLS}),
    (QUESTION, {"tool_choice": "none", "tools": TOOLS, "n": 1, "stop": None}),
]


@pytest.mark.parametrize("model", UNKNOWN)
def test_what_a_way_does_not_know_goes_through_litellm(two_ways, model):
    check_each(two_ways(model), UNKNOWN[model], is_fast=False)


@pytest.mark.parametrize("model", [GEMINI, "mistral/mistral-small-latest", "deepseek/deepseek-chat"])
def test_unusual_messages(two_ways, model):
    check_each(two_ways(model), UNUSUAL, is_fast=True)


@pytest.mark.parametrize("model", ["azure/gpt-4o", VLLM, "openrouter/anthropic/claude-sonnet-4.5"])
def test_markers_links_and_asides(two_ways, model):
    check_each(two_ways(model), [([user([MARKED])], {}), ([user([LINK])], {}), (ASIDE, {})], is_fast=True)


@pytest.mark.parametrize("model", [GEMINI, VLLM])
def test_half_an_emoji_is_replaced(two_ways, model):
    def talk(side):
        side.script = [Said("A")]
        body = b'{"model": "%b", "messages": [{"role": "user", "content": "a\\ud83d"}]}' % side.route.encode()
        for headers in {}, {"x-conversation-id": side.conversation}:
            side.client.http.post("/v1/chat/completions", content=body, headers=headers).raise_for_status()

    assert "a\ufffd" in str(two_ways(model).compare(talk).sent[-1]["body"])


@pytest.mark.parametrize(
    ("model", "params", "is_fast"),
    [
        ("azure/mine", {"api_version": "2024-10-21", "base_model": "azure/gpt-4o", "max_tokens": 9}, True),
        ("openrouter/openai/gpt-4o", {"provider": {"sort": "price"}, "extra_headers": {"x-a": "b"}}, True),
        ("mistral/mistral-small-latest", {"drop_params": True, "temperature": 0.5}, True),
        (GEMINI, {"safety_settings": [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "OFF"}]}, True),
        (VLLM, {"ensure_alternating_roles": True}, False),
        (VLLM, {"max_retries": 1}, False),
    ],
)
def test_a_routes_params(two_ways, model, params, is_fast):
    two_ways(model, params=params).compare(chat(1, pictures=False), is_fast)


@pytest.mark.parametrize("model", [GEMINI, "openrouter/anthropic/claude-sonnet-4.5"])
def test_recalled_turns(two_ways, model):
    def talk(side):
        for question in "geranium", "U2", "U3", "geranium?":
            side.ask([system("S"), user(question)], memory=True)

    memory = {"policy": "token_budget", "max_tokens": 20, "recall": {"max_tokens": 200}}
    assert str(two_ways(model, memory=memory).compare(talk).sent[-1]).count("geranium") == 2


@pytest.mark.parametrize("model", [GEMINI, "deepseek/deepseek-v4-pro"])
def test_a_tool_loop_by_the_messages_api(two_ways, model):
    def talk(side):
        def post(content, said, stream):
            side.script = [said]
            tools = [{"name": "weather", "input_schema": CITY}]
            body = {"model": side.route, "max_tokens": 99, "system": "S", "tools": tools, "stream": stream}
            headers = {"x-conversation-id": side.conversation}
            body["messages"] = [user(content)]
            return side.client.http.post("/v1/messages", json=body, headers=headers).raise_for_status()

        use = post("U1", Said(thought="Hm", calls=["c1"]), False).json()["content"][-1]
        post([{"type": "tool_result", "tool_use_id": use["id"], "content": "sunny"}], Said("A1", "Ah"), True)
        post("U2", Said("A2"), False)
        assert side.client.stored(side.conversation)[-3:] == ["A1", "U2", "A2"]

    two_ways(model).compare(talk)


def call_of(name):
    return {"id": "c1", "type": "function", "function": {"name": name, "arguments": ARGUMENTS}}


DONE = b"data: [DONE]"
DETAIL = {"type": "reasoning.text", "text": "T", "signature": "S", "index": 0}
ODD_REPLIES = {
    VLLM: [
        completion({"content": None, "refusal": "No"}),
        events(chunk({"role": "assistant"}, prompt_token_ids=[1]), chunk({"content": "A"}, "stop"), DONE),
        completion({"content": "A"}, finish=None),
        events(chunk({"content": "A"}), DONE),
        events(chunk({"content": "A"}), chunk({}, "stop"), chunk({}, "stop")),
        events(chunk({"refusal": "No"}), chunk({}, "content_filter"), DONE),
        events(chunk({"role": "assistant"}), chunk({}, "stop"), DONE),
        events(
            chunk({"tool_calls": [{"id": "c1", "function": call_of("weather")["function"]}]}, "stop"), DONE
        ),
    ],
    "openrouter/openai/gpt-5": [
        completion({"content": "A", "reasoning": "T", "reasoning_details": [DETAIL]}),
        events(
            chunk({"reasoning": "T", "reasoning_details": [DETAIL]}), chunk({"content": "A"}, "stop"), DONE
        ),
    ],
    "fireworks_ai/llama": [completion({"content": '{"name": "weather", "arguments": "{}"}'})],
    GEMINI: [
        JSONResponse({"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 1}}),
        JSONResponse(candidate({"text": "A"}, finish="RECITATION")),
        JSONResponse(candidate(finish="MALFORMED_FUNCTION_CALL")),
        events({"promptFeedback": {"blockReason": "SAFETY"}}),
        events(candidate({"text": "A"}), candidate(finish="SAFETY")),
        events(candidate({"text": "A"}, finish="STOP"), candidate({"text": "B"}, finish="STOP")),
        events(
            candidate({"functionCall": {"name": "weather", "args": {}}}),
            candidate({"text": ""}, finish="STOP"),
        ),
        events(candidate({"text": "A"}), candidate({"text": "", "thoughtSignature": "U0lH"}, finish="STOP")),
    ],
}


@pytest.mark.parametrize("model", ODD_REPLIES)
def test_odd_replies(two_ways, model):
    def talk(side):
        for reply in ODD_REPLIES[model]:
            side.ask(QUESTION, reply, tools=TOOLS, stream=reply.media_type == "text/event-stream")

    two_ways(model).compare(talk)


@pytest.mark.parametrize("model", ["azure/gpt-4o", GEMINI, GROQ, "openrouter/openai/gpt-4o", "xai/grok-4.3"])
def test_a_refusal_keeps_its_status_and_its_words(two_ways, model):
    def talk(side):
        for status in 400, 401, 402, 403, 404, 413, 422, 429, 500, 503:
            refusal = JSONResponse({"error": {"code": status, "message": "not today"}}, status)
            side.ask(QUESTION, refusal, stream=status % 2 == 0)
            assert side.got[-1] == {"status": status, "error": "not today"} or side.route != "fast"

    two_ways(model).compare(talk)


@pytest.mark.parametrize("model", [GEMINI, GROQ, "openrouter/openai/gpt-4o"])
def test_a_failure_under_a_200(two_ways, model):
    start = (
        candidate({"text": "Once"}) if model == GEMINI else chunk({"role": "assistant", "content": "Once"})
    )
    failure = {"error": {"code": 429, "message": "not today"}}

    def talk(side):
        side.ask(QUESTION, JSONResponse(failure))
        side.ask(QUESTION, events(failure), stream=True)
        side.ask(QUESTION, events(start, failure), stream=True)
        side.ask(QUESTION, events(start, b"data: {broken"), stream=True)
        side.ask(QUESTION, events(start), stream=True, memory=True)

    ways = two_ways(model)
    side = ways.run(talk, "fast")
    assert side.got == [
        {"status": 429, "error": "not today"},
        {"status": 429, "error": "not today"},
        {"status": None, "error": "not today"},
        {"status": None, "error": "The provider sent a malformed reply."},
        {"status": None, "error": "The provider's stream ended before the reply did."},
    ]
    assert all(side.was_fast)
    assert [each["status"] for each in ways.client.messages(side.conversation)][1] == "interrupted"


@pytest.mark.parametrize("stream", [False, True])
def test_litellm_takes_over_where_it_acts_on_a_refusal_of_geminis(two_ways, stream):
    def refusal(message):
        return JSONResponse({"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}, 400)

    def talk(side):
        corrupted = refusal("Corrupted thought signature.")
        assert side.ask(SIGNED, corrupted, corrupted, Said("A"), stream=stream)["content"] == "A"
        side.ask(QUESTION, refusal("API key not valid. Please pass a valid API key."), stream=stream)

    side = two_ways(GEMINI).run(talk, "fast")
    assert ["U0lH" in str(each["body"]) for each in side.sent[:3]] == [True, True, False]
    assert side.got[-1]["status"] == 401


@pytest.mark.parametrize("model", ["azure/gpt-4o", GEMINI, VLLM])
def test_litellm_follows_a_redirect(two_ways, model):
    moved = RedirectResponse("/moved")
    side = two_ways(model).run(lambda side: side.ask(QUESTION, moved, moved, Said("A")), "fast")
    assert (side.got[0]["message"]["content"], side.was_fast) == ("A", [True, False, False])


@pytest.mark.parametrize("size", [5, None], ids=["in pieces", "an event at a time"])
def test_a_stream_is_the_same_however_it_arrives(serve, provider, size):
    chunks = [chunk({"content": "A"}), chunk({"content": "雨"}), chunk({"reasoning": "T"}), chunk({}, "eos")]
    reads = [f"data: {json.dumps(each, ensure_ascii=False)}\n\n".encode() for each in chunks]
    if size:
        whole = b"".join(reads)
        reads = [whole[start : start + size] for start in range(0, len(whole), size)]
    provider.script.append(Raw([part for read in reads for part in (read, 0.02 / len(reads))]))
    client = serve(route={"model": VLLM})
    assert client.say("U", stream=True) == "A雨"
    assert (client.messages()[1]["content"], client.messages()[1]["reasoning_content"]) == ("A雨", "T")
