"""Responses for a provider that has only chat. litellm is the reference for our own translation."""

import json
import re
from difflib import unified_diff

import pytest
from starlette.responses import JSONResponse, Response

from proxy.providers.responses import WITHOUT_RESPONSES, WITHOUT_SEARCH
from proxy.providers.ways import FAST_PROVIDERS
from tests.dialects import COMPATIBLE, Compatible, completion, gemini
from tests.differential import CITY, PICTURE, SEEDS, Said, TwoWays
from tests.provider import assistant, user
from tests.proxy import test_providers
from tests.responses import (
    GRAMMAR,
    IMAGE,
    TOOLSETS,
    WEATHER,
    conversation,
    is_ours,
    respond,
    text_in,
)

CLAUDE, LOCAL = "anthropic/claude-sonnet-4-5", "openai/local"
TEXT = {"type": "input_text", "text": "Words"}
EFFORT = {"reasoning": {"effort": "low"}}
SUMMARY = {"reasoning": {"effort": "high", "summary": "detailed"}}
JSON = {"text": {"format": {"type": "json_object"}}}
SCHEMA = {"text": {"format": {"type": "json_schema", "name": "place", "schema": CITY, "strict": True}}}
TOP_P = {"top_p": 0.5}

# For each model, what else its conversations may have.
MODELS = {
    CLAUDE: {"extras": [EFFORT, SUMMARY]},
    "deepseek/deepseek-v4-pro": {"extras": [EFFORT, JSON, TOP_P]},
    "gemini/gemini-2.5-flash": {"extras": [EFFORT, SUMMARY, TOP_P], "details": ["auto"]},
    "gemini/gemini-3.5-flash": {"extras": [EFFORT, SUMMARY, SCHEMA], "details": ["auto"]},
    "groq/openai/gpt-oss-120b": {"extras": [EFFORT]},
    "hosted_vllm/Qwen/Qwen3-8B": {"extras": [JSON, SCHEMA]},
    "mistral/magistral-medium-latest": {"extras": [JSON, SCHEMA], "details": ()},
    "openai/gpt-5-mini": {"extras": [EFFORT, SCHEMA, {"text": {"verbosity": "low"}}]},
    LOCAL: {"extras": [JSON, SCHEMA, TOP_P]},
    "together_ai/Qwen/Qwen3.5-9B": {"extras": [JSON]},
}


def claude(said, body, path):
    blocks = [{"type": "thinking", "thinking": said.thought, "signature": "U0lH"}] * bool(said.thought)
    blocks += [{"type": "text", "text": said.text}] * bool(said.text)
    blocks += [test_providers.USE | {"id": id} for id in said.calls]
    return from_claude(*blocks, stream=body.get("stream"))


def from_claude(*blocks, stream):
    reply = test_providers.claude(*blocks, stream=stream)
    return Response(reply.content, media_type=reply.headers["content-type"])


ANSWERS = COMPATIBLE | {"anthropic": claude, "gemini": gemini, "openai": Compatible()}


@pytest.fixture
def two_ways(serve, running):
    def start(model, **route):
        provider = model.partition("/")[0]
        chat_only = provider in ("openai", "hosted_vllm")
        if provider == "mistral":  # Or litellm refuses it, at any address but Mistral's own.
            route["params"] = {"allowed_openai_params": ["prompt_cache_key"]}
        return TwoWays(serve, running, model, ANSWERS[provider], chat_only=chat_only, **route)

    return start


def compare(ways, talk, is_light=True, with_thoughts=True):
    """Has `talk` on each side, and checks that only the way differs. Returns our side."""
    ours, theirs = ways.run(talk, "fast"), ways.run(talk, "reference")
    check_same(what_left(ours), what_left(theirs))
    if not with_thoughts:
        for response in (*ours.got, *theirs.got):
            response["output"] = [item for item in response["output"] if item["type"] != "reasoning"]
    check_same(list(map(gist, ours.got)), list(map(gist, theirs.got)))
    assert all(is_ours(response) == is_light for response in ours.got if "id" in response)
    assert not any(is_ours(response) for response in theirs.got if "id" in response)
    return ours


def check_same(ours, theirs):
    lines = [json.dumps(each, indent=1, sort_keys=True).splitlines() for each in (theirs, ours)]
    assert ours == theirs, "\n".join(unified_diff(*lines, "litellm", "ours", lineterm=""))


def what_left(side):
    """The requests that a provider got, less the ways' deliberate differences."""
    sent = json.loads(without_made_up_ids(json.dumps(side.sent)), object_hook=alike)
    for request in sent:
        request["headers"].pop("accept", None)  # The relay asks for no kind of reply.
        request["body"].setdefault("stream", False)
        # This is for OpenAI's own Responses API, and would make the settings of each request new.
        request["body"].pop("client_metadata", None)
        if request["body"].get("model") == "local":  # The relay passes this on, as it does for chat.
            request["body"].pop("user", None)
    return sent


def alike(value):
    """One spelling for objects that the ways spell differently."""
    if "role" in value and value.get("content") in (None, "", [{"type": "text", "text": ""}]):
        value.pop("content", None)
    if "role" in value and isinstance(value.get("content"), str):  # We send a lone text as a string.
        value["content"] = [{"type": "text", "text": value["content"]}]
    if "function" in value or "signature" in value:  # Only a stream's fragments need their index.
        value.pop("index", None)
    if value.get("detail") == "auto":
        del value["detail"]
    if "text" in value:  # Gemini's signature of its words goes back to it. litellm's bridge loses it.
        value.pop("thoughtSignature", None)
    value.pop("cache_control", None)  # Markers go where they do for chat: see test_providers.py.
    return value


def gist(response):
    """What a response says. The ways differ in their ids, and in which of the optional fields they write.

    Where a provider does not count its reasoning tokens, litellm estimates them and we do not.
    """
    if "id" not in response:
        return response
    usage = response["usage"]
    return {
        "status": response["status"],
        "incomplete_details": response.get("incomplete_details"),
        # litellm writes an empty message before a call, if the provider's text was "" and not null.
        "output": [
            item_gist(item) for item in response["output"] if item["type"] != "message" or text_in(item)
        ],
        "tokens": [usage["input_tokens"], usage["output_tokens"], usage["total_tokens"]],
        "cached": usage.get("input_tokens_details", {}).get("cached_tokens", 0),
    }


def item_gist(item):
    parts = item["content"] if item["type"] == "message" else []
    return {
        "type": item["type"],
        "text": text_in(item) or item.get("result"),
        "parts": [(part["type"], part.get("annotations") or []) for part in parts],
        "call": [without_made_up_ids(item.get(name, "")) for name in ("call_id", "namespace", "name")],
        "signed": json.loads(item.get("encrypted_content") or "[]", object_hook=alike),
    }


def without_made_up_ids(text):
    return re.sub(r"call_[0-9a-f]{28}", "call", text)


@pytest.mark.parametrize("model", MODELS)
def test_conversations(two_ways, model):
    ways = two_ways(model)
    first = 3 * list(MODELS).index(model)  # Few seeds each, but between them every kind of tool.
    for seed in SEEDS:
        # litellm leaves Groq's reasoning out of some responses, and we do not.
        ours = compare(ways, conversation(first + seed, **MODELS[model]), with_thoughts="groq" not in model)
        assert all(ours.was_fast)


@pytest.mark.parametrize("model", [CLAUDE, "deepseek/deepseek-v4-pro", "gemini/gemini-3.5-flash"])
@pytest.mark.parametrize(("memory", "resends"), [(False, True), (True, False), (True, True)])
def test_a_tool_loop_moves_between_the_ways(two_ways, model, memory, resends):
    def loop(*routes):
        def talk(side):
            history, news = [], [user("U")]
            for step, route in enumerate(routes):
                side.route = route
                history += news
                said = Said(f"A{step}", f"Thought {step}", [f"call_{step}"])
                settings = EFFORT | {"tools": TOOLSETS[2], "stream": step < 2, "memory": memory}
                output = respond(side, history if resends else news, said, **settings)["output"]
                history += output
                news = [result(output[-1]["call_id"])]

        return ways.run(talk, None)

    ways = two_ways(model)
    moved = loop("fast", "reference", "fast", "reference", "fast")
    assert list(map(is_ours, moved.got)) == [True, False, True, False, True]
    check_same(what_left(moved), what_left(loop(*["reference"] * 5)))
    last = json.dumps(moved.sent[-1]["body"])
    assert last.count("Thought" if "deepseek" in model else '"U0lH') == 4
    if memory:
        assert len(ways.client.messages(moved.conversation, all="true")) == 10


def result(call_id, output="sunny"):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


CALL = {"type": "function_call", "call_id": "call_1", "name": "weather", "arguments": "{}"}
SEARCH = {"type": "web_search", "external_web_access": False}
SEARCHED = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
SEARCHED["action"] = {"type": "search", "query": "Oslo"}
FILE = {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERg=="}
LIKE_CODEX = {
    "tools": [*TOOLSETS[2], {"type": "custom", "name": "apply_patch", "format": GRAMMAR}, SEARCH],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "reasoning": {"summary": "auto"},
    "store": False,
    "stream": True,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "k1",
    "client_metadata": {"turn_id": "t1"},
}
FROM_OPENAI = {"type": "reasoning", "id": "rs_1", "summary": [], "content": None, "encrypted_content": "gAAA"}


@pytest.mark.parametrize("model", [LOCAL, "deepseek/deepseek-v4-pro", "mistral/mistral-large-latest"])
def test_a_request_like_codexs(two_ways, model):
    rules = {"type": "message", "id": "msg_0", "role": "developer", "content": [TEXT, TEXT]}
    input = [rules, user([TEXT]), FROM_OPENAI, CALL | {"id": "fc_1"}, result("call_1") | {"id": "fco_1"}]
    ours = compare(two_ways(model), lambda side: respond(side, input, memory=True, **LIKE_CODEX))
    assert ours.was_fast == [True]


def test_rarer_requests(two_ways):
    def talk(side):
        respond(side, "U", tools=[WEATHER], tool_choice={"type": "function", "name": "weather"})
        respond(side, "U", tools=TOOLSETS[4], tool_choice={"type": "custom", "name": "weather"})
        respond(side, "U", tools=[], tool_choice="required", parallel_tool_calls=False)
        respond(side, [user([TEXT, FILE])])
        respond(side, [user("U"), assistant("A"), assistant("B"), user("U")])
        respond(side, [user("U"), CALL, assistant("A"), result("call_1", [])])
        respond(side, [user("U"), assistant([{"type": "refusal", "refusal": "No."}]), user("U")])
        respond(side, [user("U"), assistant("Once")], temperature=None)
        respond(side, "U", JSONResponse({"error": {"message": "Slow down."}}, 429))

    ours = compare(two_ways(LOCAL), talk)
    assert ours.got[-1] == {"status": 429, "error": "Slow down."}


@pytest.mark.parametrize(
    ("params", "is_light"),
    [
        ({"max_tokens": 50, "reasoning_effort": "low", "temperature": 1}, True),
        ({"max_output_tokens": 50, **EFFORT, **JSON}, True),
        ({"stop": ["END"]}, False),
        ({"instructions": "Be brief."}, False),
    ],
)
def test_a_routes_params(two_ways, params, is_light):
    def talk(side):
        respond(side, "U", memory=True)
        respond(side, "U", max_output_tokens=99, reasoning={"effort": "high"})

    compare(two_ways("openai/gpt-5-mini", params=params), talk, is_light)


def test_what_we_do_not_know_goes_through_litellm(two_ways):
    def talk(side):
        respond(side, "U", tools=[{"type": "local_shell"}])
        respond(side, "U", tools=[WEATHER | {"defer_loading": True}])
        respond(side, "U", tools=[WEATHER], tool_choice={"type": "auto"})
        respond(side, "U", top_k=5)
        respond(side, "U", top_logprobs=2)
        respond(side, "U", include=["message.output_text.logprobs"])
        respond(side, "U", previous_response_id="resp_1")
        respond(side, [{"type": "item_reference", "id": "msg_1"}, user("U")])
        respond(side, [user([TEXT | {"cache_control": {"type": "ephemeral"}}])])
        respond(side, [user("U"), CALL, result("call_1", [TEXT, IMAGE])])
        respond(side, [user("U"), result("call_9")])
        respond(side, [user("")])
        respond(side, [])
        respond(side, [user("U1"), SEARCHED, assistant("A1"), user("U2")], memory=True)
        respond(side, "U3", memory=True)  # Only its history has the search.

    ours = compare(two_ways(LOCAL), talk, is_light=False)
    assert [response["status"] for response in ours.got].count("completed") >= 11


def test_claudes_own_search_goes_through_litellm(two_ways):
    compare(two_ways(CLAUDE), lambda side: respond(side, "U", tools=[SEARCH]), is_light=False)


def test_rarer_replies(two_ways):
    link = {"url": "https://example.com", "title": "T", "start_index": 0, "end_index": 1}
    messages = [
        {"content": None, "refusal": "No."},
        {"content": "A", "annotations": [{"type": "url_citation", "url_citation": link}]},
        {"content": None, "images": [PICTURE | {"index": 0}]},
        {"content": "<think>Hm</think>A"},
        {"content": ""},
    ]

    def talk(side):
        for message in messages:
            respond(side, "U", completion(message))
        respond(side, "U", completion({"content": "A"}, "content_filter"))

    compare(two_ways(LOCAL), talk)


@pytest.mark.parametrize("stream", [False, True])
def test_claudes_thoughts_go_back_in_their_places(two_ways, stream):
    first, second = ({"type": "thinking", "thinking": text, "signature": text} for text in ("One", "Two"))
    hidden = {"type": "redacted_thinking", "data": "U0lH"}
    blocks = [first, hidden, {"type": "text", "text": "A"}, second, test_providers.USE]

    def talk(side):
        settings = EFFORT | {"tools": [WEATHER]}
        response = respond(side, "U", from_claude(*blocks, stream=stream), stream=stream, **settings)
        respond(side, [user("U"), *response["output"], result("toolu_1")], **settings)

    side = two_ways(CLAUDE).run(talk, "fast")
    assert all(map(is_ours, side.got))
    assert side.sent[-1]["body"]["messages"][1]["content"] == blocks


def test_our_lists_of_providers_are_litellms():
    import litellm

    config_for = litellm.utils.ProviderConfigManager.get_provider_responses_api_config
    for provider in FAST_PROVIDERS:
        assert (config_for(provider, "x") is None) == (provider in WITHOUT_RESPONSES), provider
    for provider in WITHOUT_SEARCH:
        assert "web_search_options" not in litellm.get_supported_openai_params("x", provider)
