"""Anthropic's Messages API with its own SDK, to a provider that has only chat."""

import json
import random

import anthropic
import pytest

from middleware.wire import INBOUND, MESSAGES_OUT, sse
from tests.claude import gist, outcome, text, use
from tests.provider import DONE, DROP, Fail, Raw, assistant, calls, check_prompt, chunk, result, system, user
from tests.proxy.test_messages import MARK, PAPER, PICTURE, SEARCH, THINK, TOOLS, both, each_way

PICTURE_PART = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cGl4"}}


@each_way
@both
@pytest.mark.parametrize("habit", ["new only", "resends", "no memory"])
def test_a_tool_loop_with_thinking(client, provider, streams, habit):
    asking = calls("c1", "c2", reasoning_content="hm") | {"content": "Looking."}
    provider.script += [asking, assistant("A1", reasoning_content="so")]
    fields = {"id": None if habit == "no memory" else "c", "stream": streams, "system": [text("S", **MARK)]}
    reply = client.ask("U1", **fields, **THINK)
    assert gist([reply]) == ["thinking", "Looking.", "tool_use:c1", "tool_use:c2"]
    assert (reply["content"][0]["thinking"], reply["content"][3]["input"]) == ("hm", {"city": "Oslo"})
    usage = client.reply.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (3, 4, 3)
    assert client.reply.stop_reason == "tool_use"

    earlier = [] if habit == "new only" else ["U1", reply]
    client.ask(*earlier, [outcome("c1"), outcome("c2", [text("sunny")], **MARK)], **fields, **THINK)
    assert provider.prompt == [system("S"), user("U1"), asking, result("c1"), result("c2")]
    assert client.reply.stop_reason == "end_turn"
    if habit != "no memory":
        assert client.stored() == ["U1", "call:c1,c2", "result:c1", "result:c2", "A1"]


def test_settings_are_translated(client, provider):
    schema = {"type": "object"}
    client.ask(
        "U1",
        stop_sequences=["END"],
        metadata={"user_id": "ada"},
        tools=[TOOLS[0] | MARK],
        tool_choice={"type": "tool", "name": "weather", "disable_parallel_tool_use": True},
        output_config={"effort": "max", "format": {"type": "json_schema", "schema": schema}},
        extra_body={"temperature": 0.5, "context_management": {"edits": []}, "min_p": 0.1},
        headers={"anthropic-beta": "b"},
    )
    function = {"name": "weather", "description": "Today's.", "parameters": schema}
    assert provider.requests[-1] == {
        "model": "main",
        "messages": [user("U1")],
        "max_tokens": 2000,
        "temperature": 0.5,
        "min_p": 0.1,
        "stop": ["END"],
        "user": "ada",
        "tools": [{"type": "function", "function": function}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "parallel_tool_calls": False,
        "reasoning_effort": "high",
        "response_format": {"type": "json_schema", "json_schema": {"name": "output", "schema": schema}},
    }
    assert "anthropic-beta" not in provider.headers[-1]


def test_settings_chosen_for_claude_are_fitted_to_the_model(serve, provider):
    client = serve(route={"model": "openai/gpt-4o"})
    client.ask("U1", max_tokens=128_000, stream=True, metadata={"user_id": "x" * 200}, **THINK)
    request = provider.requests[-1]
    assert request["max_tokens"] == 16_384
    assert not request.keys() & {"reasoning_effort", "thinking"}
    assert len(request["user"]) == 64
    serve(route={"context_window": 8000}).ask("U1", max_tokens=128_000, stream=True)
    assert provider.requests[-1]["max_tokens"] == 4000
    serve(route={"model": "openai/gpt-5"}).ask("U1", **THINK)
    assert provider.requests[-1].keys() & {"max_tokens", "max_completion_tokens"} == {"max_completion_tokens"}
    assert provider.requests[-1]["reasoning_effort"] == "low"


@pytest.mark.parametrize("model", ["openai/main", "deepseek/deepseek-chat", "hosted_vllm/m"])
@pytest.mark.parametrize("id", ["c", None])
def test_no_block_reaches_a_provider_of_chat(serve, provider, model, id):
    notes = {"type": "document", "title": "Notes", "source": {"type": "text", "data": "Milk."}}
    serve(route={"model": model}).ask(
        [notes, text("U1", **MARK)],
        {"role": "system", "content": [], "output_config": {"effort": "low"}},
        assistant([{"type": "redacted_thinking", "data": "x"}, *SEARCH, text("A1")]),
        "U2",
        assistant([use("c1"), use("c2")]),
        [outcome("c1", [text("seen"), PICTURE]), outcome("c2"), text("Hurry.")],
        id=id,
    )
    check_prompt(provider.prompt)
    sent = json.dumps(provider.prompt)
    assert not any(word in sent for word in ("source", "cache_control", "srvtoolu", "output_config"))
    assert all(word in sent for word in ("Notes", "Milk.", "seen", "Hurry."))
    if "deepseek" not in model:  # It takes no pictures.
        assert provider.prompt[-2] == user([PICTURE_PART])


def test_media_are_translated(client, provider):
    client.ask([PICTURE, PAPER])
    paper = {"filename": "document.pdf", "file_data": "data:application/pdf;base64,cGRm"}
    assert provider.prompt == [user([PICTURE_PART, {"type": "file", "file": paper}])]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search_20250305"),
        ({"extra_body": {"mcp_servers": [{"name": "m"}]}}, "mcp_servers"),
        ({"inference_geo": "us"}, "inference_geo"),
        ({"messages": [user([{"type": "image", "source": {"type": "file", "file_id": "f"}}])]}, "file's id"),
    ],
)
def test_what_only_anthropic_can_do_is_refused(serve, provider, fields, cause):
    with pytest.raises(anthropic.BadRequestError, match=cause):
        serve(route={"model": "hosted_vllm/m"}).ask("U1", **fields)
    assert provider.requests == []


@pytest.mark.parametrize(
    ("parts", "reason", "said"),
    [
        ([chunk({"content": "A"}), chunk(finish="length"), DONE], "max_tokens", ["A"]),
        ([chunk({"refusal": "No."}), chunk(finish="stop")], "refusal", ["No."]),
        ([b": busy\n\n", chunk({"role": "assistant"}), chunk(finish="stop"), DONE], "end_turn", []),
    ],
)
def test_stop_reasons(client, provider, parts, reason, said):
    provider.script.append(Raw(parts))
    assert gist([client.ask("U1", stream=True)]) == said
    assert client.reply.stop_reason == reason


def test_a_call_without_an_id_gets_one_that_is_stored(client, provider):
    call = {"index": 0, "function": {"name": "weather", "arguments": "{}"}}
    provider.script.append(Raw([chunk({"tool_calls": [call]}), chunk(finish="stop"), DONE]))
    (block,) = client.ask("U1", stream=True)["content"]
    client.ask([outcome(block["id"])])
    assert provider.prompt[-1] == result(block["id"])


def test_too_long_is_said_in_the_words_that_clients_look_for(client, provider):
    provider.script.append(Fail(400, "This model's maximum context length is 8192 tokens."))
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long: This model's"):
        client.ask("U1", id=None)


def test_a_broken_stream_is_an_error_and_keeps_its_text(client, provider):
    provider.script.append(Raw([chunk({"content": "Half"}), 0.05, DROP]))
    with pytest.raises(anthropic.APIStatusError, match="api_error"):
        client.ask("U1", stream=True)
    assert client.stored() == ["U1", "Half"]


@pytest.mark.parametrize("seed", range(60))
def test_calls_come_out_whole_and_one_at_a_time_however_they_are_interleaved(seed):
    chance = random.Random(seed)
    inputs = [{"n": n, "text": "é}" * chance.randint(0, 4), "inner": {}} for n in range(chance.randint(1, 4))]
    queues = []
    for index, input in enumerate(inputs):
        spelled = json.dumps(input)
        cuts = sorted(chance.sample(range(len(spelled)), 3))
        pieces = [spelled[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        opening = {"index": index, "id": f"c{index}", "function": {"name": "f"}}
        queues.append([opening, *({"index": index, "function": {"arguments": piece}} for piece in pieces)])
    fragments = [queue.pop(0) for queue in queues if seed % 2]
    while queues := list(filter(None, queues)):
        fragments.append((chance.choice(queues) if seed % 2 else queues[0]).pop(0))
    chunks = [chunk({"content": "A"}), *(chunk({"tool_calls": [each]}) for each in fragments)]

    translator = INBOUND["/messages"].chat_translator({})
    early = b"".join(map(translator.feed, sse.payloads(b"".join(chunks))))
    late = b"".join(map(translator.feed, sse.payloads(chunk(finish="tool_calls") + DONE)))
    decoder, open_block = MESSAGES_OUT.decoder(), None
    for data in sse.payloads(early + late):
        event = decoder.take(data)
        if event.type.startswith("content_block"):
            assert open_block == (None if event.type == "content_block_start" else event.index)
            open_block = None if event.type == "content_block_stop" else event.index
    assert decoder.blocks() == [text("A"), *(use(f"c{n}", "f", **input) for n, input in enumerate(inputs))]
    assert seed % 2 or b"partial_json" not in late
