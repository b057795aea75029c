"""Other programs' messages: what they hold reaches the model, or the file is refused by that name."""

import json

import pytest
from langchain_core import messages as lc

from proxy.cli import main
from tests.provider import assistant, calls, check_prompt, result, system, user

PNG = "iVBORw0KGgoAAAANSUhEUg=="
PICTURE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
PDF = {"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBERi0=", "filename": "a.pdf"}}
IMAGE_BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
USE = {"type": "tool_use", "id": "k", "name": "weather", "input": {"city": "Oslo"}}


def text(words, type="text"):
    return {"type": type, "text": words}


@pytest.fixture
def load(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(content):
        (tmp_path / "c.json").write_text(json.dumps(content))
        main(["import", "c.json"])
        return capsys.readouterr().out

    return run


@pytest.fixture
def given(load, client, provider):
    """Imports a file, twice, and returns the history that the provider is then given."""

    def run(content):
        assert [load(content), load(content)] == ["Conversations: 1 new.\n", "Conversations: 1 unchanged.\n"]
        client.say("More")
        check_prompt(provider.prompt)
        return provider.prompt[:-1]

    return run


def test_anthropic_messages(given, client):
    pdf = {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="}
    notes = {"type": "text", "media_type": "text/plain", "data": "It rains."}
    asked = [
        text("Where?") | {"citations": None},
        IMAGE_BLOCK,
        {"type": "document", "source": pdf, "title": "a.pdf", "context": "From Ann"},
        {"type": "document", "source": notes, "title": "Notes"},
    ]
    thought = {"type": "thinking", "thinking": "hm", "signature": "S"}
    results = [
        {"type": "tool_result", "tool_use_id": "k", "content": [text("sunny"), IMAGE_BLOCK]},
        {"type": "tool_result", "tool_use_id": "j", "content": "down", "is_error": True},
    ]
    messages = [
        user(asked),
        assistant([thought, text("Looking."), USE, USE | {"id": "j"}]),
        user([*results, text("And?")]),
        assistant([text("Oslo.")], type="message", stop_reason="end_turn", usage={"input_tokens": 1}),
    ]
    assert given({"system": [text("Be brief.")], "messages": messages, "max_tokens": 9}) == [
        system([text("Be brief.")]),
        user([text("Where?"), PICTURE, text("From Ann"), PDF, text("Notes"), text("It rains.")]),
        calls("k", "j") | {"content": "Looking."},
        result("k", [text("sunny")]),
        result("j", [text("[Error]"), text("down")]),
        user([PICTURE]),
        user([text("And?")]),
        assistant("Oslo."),
    ]
    assert client.messages()[1]["reasoning_content"] == "hm"


@pytest.mark.parametrize("form", ["list", "request"])
def test_responses_items(given, client, provider, form):
    image = {"type": "input_image", "image_url": PICTURE["image_url"]["url"], "detail": "auto"}
    call = {"type": "function_call", "id": "fc", "name": "weather", "arguments": '{"city":"Oslo"}'}
    items = [
        user([text("Where?", "input_text"), image, {"type": "input_file", **PDF["file"]}]),
        {"type": "reasoning", "id": "rs", "summary": [text("hm", "summary_text")], "encrypted_content": "E"},
        assistant([text("Looking.", "output_text") | {"annotations": []}], type="message", id="m"),
        call | {"call_id": "k"},
        call | {"call_id": "j"},
        {"type": "function_call_output", "call_id": "k", "output": [text("sunny", "input_text"), image]},
        {"type": "function_call_output", "call_id": "j", "output": "sunny"},
        assistant([text("Oslo.", "output_text")], type="message", status="completed"),
    ]
    content = [system("S"), *items] if form == "list" else {"instructions": "S", "input": items}
    assert given(content) == [
        system("S"),
        user([text("Where?"), PICTURE, PDF]),
        calls("k", "j") | {"content": "Looking."},
        result("k", [text("sunny")]),
        result("j"),
        user([PICTURE]),
        assistant("Oslo."),
    ]
    client.respond("Again")
    sent = json.dumps(provider.prompt)
    assert (sent.count(PNG), sent.count('"function_call"'), sent.count("sunny")) == (2, 2, 2)


def test_ollama_messages(given):
    def call(name):
        return {"function": {"name": name, "arguments": {"city": "Oslo"}}}

    history = given(
        [
            user("Where?") | {"images": [PNG]},
            assistant("", thinking="hm", images=None, tool_calls=[call("weather"), call("time")]),
            {"role": "tool", "tool_name": "time", "content": "noon"},
            {"role": "tool", "content": "sunny"},
            assistant("Oslo."),
            {"role": "user", "images": ["/9j/4AAQ"], "timestamp": 5},
            assistant("A fjord."),
        ]
    )
    weather, time = history[1]["tool_calls"]
    assert history[0] == user([text("Where?"), PICTURE])
    assert weather["function"] == {"name": "weather", "arguments": '{"city":"Oslo"}'}
    assert history[2:5] == [result(time["id"], "noon"), result(weather["id"]), assistant("Oslo.")]
    assert history[5] == user(
        [{"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,/9j/4AAQ"}}]
    )


def test_langchain_with_anthropics_blocks(given):
    history = [
        lc.HumanMessage([IMAGE_BLOCK]),
        lc.AIMessage([USE], tool_calls=[{"name": "weather", "args": {"city": "Oslo"}, "id": "k"}]),
        lc.ToolMessage("sunny", tool_call_id="k"),
        lc.AIMessage([USE | {"id": "j"}]),
        lc.HumanMessage([{"type": "tool_result", "tool_use_id": "j", "content": "sunny"}]),
        lc.AIMessage("Oslo."),
    ]
    expected = [user([PICTURE]), calls("k"), result("k"), calls("j"), result("j"), assistant("Oslo.")]
    assert given(lc.messages_to_dict(history)) == expected


@pytest.mark.parametrize(
    ("entry", "name"),
    [
        (assistant([USE | {"type": "server_tool_use"}]), "server_tool_use"),
        (assistant([{"type": "web_search_tool_result", "content": []}]), "web_search_tool_result"),
        (assistant([text("Here."), PICTURE]), "image_url"),
        (assistant("Here.", images=[PICTURE]), "images"),
        (assistant(None, audio={"id": "audio_1"}), "audio"),
        (assistant("", toolInvocations=[{"toolName": "weather"}]), "toolInvocations"),
        (assistant("", tool_calls=[{"name": "weather", "args": {}}]), "tool_calls"),
        (assistant([{"toolUse": {"name": "weather"}}]), "toolUse"),
        (user([USE]), "tool_use"),
        (user("Hi") | {"tool_calls": calls("k")["tool_calls"]}, "tool_calls"),
        (user([{"type": "document", "source": {"type": "url", "url": "http://127.0.0.1:9/a"}}]), "document"),
        (user([{"type": "image", "source": {"type": "file", "file_id": "file_1"}}]), "image"),
        (user([{"type": "input_image", "file_id": "file-1"}]), "input_image"),
        (user([{"type": "input_file", "file_url": "http://127.0.0.1:9/a"}]), "input_file"),
        (user([{"type": "text", "content": "Hi"}]), "text"),
        (user("Hi") | {"images": ["photo.png"]}, "images"),
        (user("Hi") | {"experimental_attachments": [{"url": "data:,a"}]}, "experimental_attachments"),
        (user("Hi") | {"image_url": "http://127.0.0.1:9/a.png"}, "image_url"),
        ({"role": "user", "parts": [{"text": "Hi"}]}, "parts"),
        ({"type": "web_search_call", "id": "ws", "status": "completed"}, "web_search_call"),
        ({"type": "image_generation_call", "id": "ig", "result": PNG}, "image_generation_call"),
        ({"type": "function_call", "call_id": "k", "arguments": "{}"}, "name"),
        ({"type": "compaction", "encrypted_content": "E"}, "compaction"),
        ({"type": "item_reference", "id": "msg_1"}, "item_reference"),
        (lc.message_to_dict(lc.AIMessage([{"type": "image", "base64": PNG, "mime_type": "a/b"}])), "image"),
        (
            lc.message_to_dict(lc.AIMessage("", additional_kwargs={"tool_outputs": [{"a": 1}]})),
            "tool_outputs",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_not_reach_a_model_is_refused_by_name(load, capsys, entry, name):
    with pytest.raises(SystemExit, match=r"^1$"):
        load([user("First"), entry])
    message = capsys.readouterr().err
    assert message.startswith("backscroll: c.json: message 2: ")
    assert f"`{name}" in message
    main(["list"])
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("name", ["documents", "previous_response_id", "system_instruction", "choices"])
def test_content_beside_the_messages_is_refused_by_name(load, capsys, name):
    with pytest.raises(SystemExit, match=r"^1$"):
        load({"messages": [user("Hi")], name: "something"})
    assert f"`{name}`" in capsys.readouterr().err
