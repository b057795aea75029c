"""`clients` and `identify`: conversations from the ids that programs send anyway."""

import json

import openai
import pytest

from proxy.cli import main
from tests.loopback import eventually
from tests.provider import assistant, brief, calls, result, system, user

PROGRAMS = ["claude-code", "codex", "opencode", "open-webui"]
IDENTIFY = {"conversation": ["header:X-Thread", "body:metadata.chat_id"], "user": ["body:user"]}
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
CHAT_HEADERS = ["x-claude-code-session-id", "thread-id", "x-opencode-session-id", "X-OpenWebUI-Chat-Id"]
OPENCODE = {"x-opencode-session-id": "chat"}
TITLE_REQUEST = user("Generate a title for this conversation:\n")


@pytest.fixture
def client(serve):
    return serve(route={"system": "Route rules."}, clients=PROGRAMS, identify=IDENTIFY)


def say(client, headers, *messages, **fields):
    return client.say(*messages, id=None, headers=headers, **fields)


def conversations(client):
    """Each conversation's id, and its metadata."""
    listed = client.http.get("/v1/conversations").json()["data"]
    return {each["id"]: client.sdk.conversations.retrieve(each["id"]).metadata for each in listed}


def owners(client):
    return {each["id"]: each["user"] for each in client.http.get("/v1/conversations").json()["data"]}


def codex_headers(thread, kind="turn"):
    turn = json.dumps({"thread_id": thread, "request_kind": kind})
    return {"session-id": "root", "thread-id": thread, "x-codex-turn-metadata": turn}


def respond(client, headers, items, **fields):
    return client.sdk.responses.create(model="main", input=items, extra_headers=headers, **fields)


def test_both_are_off_unless_set(serve):
    client = serve()
    headers = dict.fromkeys([*CHAT_HEADERS, "X-Thread"], "chat")
    say(client, headers, "U1", tools=TOOLS, metadata={"chat_id": "chat"})
    client.say("U2", headers={"X-User-Id": "ada"})
    assert conversations(client) == {"c": {}}


def test_only_the_programs_that_are_named_count(serve):
    client = serve(clients=["codex"])
    say(client, OPENCODE, "U1", tools=TOOLS)
    say(client, {"thread-id": "thread"}, "U2")
    assert conversations(client) == {"thread": {}}


@pytest.mark.parametrize("header", CHAT_HEADERS)
def test_each_chat_is_one_conversation(client, header):
    say(client, {header: "one"}, "U1", tools=TOOLS)
    say(client, {header: "two"}, "U2", tools=TOOLS, stream=True)
    say(client, {header: "one"}, "U1", assistant("A1"), "U3", tools=TOOLS)
    assert client.headers["x-conversation-id"] == "one"
    assert conversations(client) == {"one": {}, "two": {}}
    assert (client.stored("one"), client.stored("two")) == (["U1", "A1", "U3", "A3"], ["U2", "A2"])


@pytest.mark.parametrize(
    ("chat", "sub_agent", "conversation"),
    [
        (codex_headers("root"), codex_headers("sub") | {"x-codex-parent-thread-id": "root"}, "sub"),
        (
            {"x-opencode-session-id": "root"},
            {"x-opencode-session-id": "sub", "x-opencode-parent-session-id": "root"},
            "sub",
        ),
        (
            {"x-claude-code-session-id": "root"},
            {"x-claude-code-session-id": "root", "x-claude-code-agent-id": "sub"},
            "root:sub",
        ),
    ],
    ids=["codex", "opencode", "claude-code"],
)
def test_a_sub_agent_is_a_conversation_of_its_own(client, provider, chat, sub_agent, conversation):
    say(client, chat, "U1", tools=TOOLS)
    say(client, sub_agent, system("Help."), "Count the words.", tools=TOOLS)
    assert brief(provider.prompt) == ["Help.", "Count the words."]
    assert conversations(client) == {"root": {}, conversation: {"parent": "root"}}
    assert (client.stored("root"), client.stored(conversation)) == (["U1", "A1"], ["Count the words.", "A2"])


SIDE_CALLS = {
    "opencode's title": (OPENCODE, [system("You are a title generator."), TITLE_REQUEST, user("U1")]),
    "opencode's title after a shell command": (OPENCODE, [TITLE_REQUEST, assistant("ls"), user("U1")]),
    "opencode's compaction": (OPENCODE, [system("Summarize."), user("So far: <env> U1 A1")]),
    "Open WebUI's tags": (
        {"X-OpenWebUI-Chat-Id": "chat", "X-OpenWebUI-Task": "tags_generation"},
        [user("### Task:\nGenerate tags.")],
    ),
    "Open WebUI's task outside a chat": (
        {"X-OpenWebUI-Chat-Id": "", "X-OpenWebUI-Task": "autocomplete_generation"},
        [user("### Task:\nContinue the text.")],
    ),
    "Claude Code's compaction": (
        {"x-claude-code-session-id": "chat"},
        [user("U1"), assistant("A1"), user("CRITICAL: Respond with TEXT ONLY. Summarize.")],
    ),
}


@pytest.mark.parametrize("name", SIDE_CALLS)
def test_a_side_call_passes_untouched_and_is_not_stored(client, provider, name):
    headers, messages = SIDE_CALLS[name]
    client.say("U1", id="chat")
    assert say(client, headers | {"X-Thread": "other"}, *messages) == "A2"
    assert provider.prompt == messages
    assert "x-conversation-id" not in client.headers
    assert (list(conversations(client)), client.stored("chat")) == (["chat"], ["U1", "A1"])


def test_codex_compacts_with_a_side_call(client, provider):
    respond(client, codex_headers("root"), [user("U1")])
    assert provider.requests[-1]["instructions"] == "Route rules."
    items = [user("U1"), assistant("A1"), user("Write a summary.")]
    respond(client, codex_headers("root", "compaction"), items)
    assert provider.requests[-1] == {"model": "main", "input": items}
    assert client.stored("root") == ["U1", "A1"]


@pytest.mark.parametrize("turn_metadata", ["", "{}", "[]", "{broken"])
def test_a_codex_request_of_no_known_kind_is_a_turn(client, turn_metadata):
    respond(client, {"thread-id": "root", "x-codex-turn-metadata": turn_metadata}, "U1")
    assert client.stored("root") == ["U1", "A1"]


def test_an_opencode_chat_without_tools_is_stored(client):
    say(client, OPENCODE, system("You only talk.\n<env>\n  Platform: linux\n</env>"), "U1")
    assert client.stored("chat") == ["U1", "A1"]


def test_an_opencode_chat_that_looked_like_a_side_call_is_stored_by_its_second_request(client):
    say(client, OPENCODE, system("You only talk."), "U1")
    say(client, OPENCODE, system("You only talk."), "U1", assistant("A1"), "U2")
    assert client.stored("chat") == ["U1", "A1", "U2", "A2"]


def test_a_user_may_ask_opencode_for_a_title(client):
    say(client, OPENCODE, TITLE_REQUEST, tools=TOOLS)
    assert client.stored("chat") == [TITLE_REQUEST["content"], "A1"]


def test_opencode_is_read_the_same_on_responses(client):
    first = respond(client, OPENCODE, "U1", instructions="<env></env>")
    respond(client, OPENCODE, [TITLE_REQUEST, user("U1")], instructions="You are a title generator.")
    reference = {"type": "item_reference", "id": first.output[0].id}
    respond(client, OPENCODE, [user("U1"), reference, user("U2")], instructions="<env></env>")
    assert client.stored("chat") == ["U1", "A1", "U2", "A3"]


def test_open_webui_names_its_user_and_leaves_the_task_empty(client):
    say(client, {"X-OpenWebUI-Chat-Id": "chat", "X-OpenWebUI-User-Id": "ada", "X-OpenWebUI-Task": ""}, "U1")
    assert owners(client) == {"chat": "ada"}


@pytest.mark.parametrize("chat", ["temporary:abc", "local:abc", "local", "channel:abc", "", "{{CHAT_ID}}"])
def test_open_webui_chats_that_are_not_saved_have_no_memory(client, provider, chat):
    say(client, {"X-OpenWebUI-Chat-Id": chat}, "U1")
    assert brief(provider.prompt) == ["Route rules.", "U1"]
    assert conversations(client) == {}


def test_our_own_ids_always_win(client):
    others = codex_headers("sub", "compaction") | {"x-codex-parent-thread-id": "root", "X-Thread": "other"}
    users = {"X-User-Id": "ada", "X-OpenWebUI-User-Id": "bob"}
    client.say("U1", id="header", headers=others | users, user="eve")
    respond(client, others, "U2", conversation="body", user="eve")
    assert owners(client) == {"header": "ada", "body": "eve"}


def test_a_known_program_wins_over_identify(client):
    say(client, {"thread-id": "thread", "X-Thread": "other"}, "U1")
    assert conversations(client) == {"thread": {}}


@pytest.mark.parametrize(
    ("header", "metadata", "expected"),
    [
        ("from-header", {"chat_id": "from-body"}, ["from-header"]),
        ("", {"chat_id": "från kroppen"}, ["från kroppen"]),
        ("{{LIBRECHAT_BODY_CONVERSATIONID}}", {"chat_id": 0}, ["0"]),
        ("", {"chat_id": None}, []),
        ("", {"chat_id": ""}, []),
        ("", None, []),
    ],
)
def test_the_first_source_that_is_present_counts(client, header, metadata, expected):
    say(client, {"x-thread": header}, "U1", metadata=metadata)
    assert list(conversations(client)) == expected


def test_an_identified_conversation_has_memory_and_keeps_its_first_user(client, provider):
    say(client, {"X-Thread": "chat"}, "U1", user="ada")
    with pytest.raises(openai.NotFoundError):
        say(client, {"X-Thread": "chat"}, "not mine", user="bob")
    say(client, {"X-Thread": "chat"}, "U2", user="ada")
    assert brief(provider.prompt) == ["Route rules.", "U1", "A1", "U2"]
    assert owners(client) == {"chat": "ada"}


def test_the_mode_header_applies_to_an_identified_conversation(client, provider):
    say(client, {"X-Thread": "chat"}, "U1")
    say(client, {"X-Thread": "chat", "X-Conversation-Mode": "read-only"}, "U2")
    assert brief(provider.prompt) == ["Route rules.", "U1", "A1", "U2"]
    assert client.stored("chat") == ["U1", "A1"]


def test_a_request_that_can_have_no_memory_is_not_refused_for_its_ids(client):
    assert say(client, {}, "U1", user="x" * 300) == "A1"
    assert client.sdk.embeddings.create(model="main", input="U2", extra_headers={"X-Thread": "x" * 300}).data


@pytest.mark.parametrize(
    ("headers", "fields", "source"),
    [
        ({"X-Thread": "x" * 257}, {}, "header:X-Thread"),
        ({"thread-id": "x" * 257}, {}, "header:thread-id"),
        ({"thread-id": "a", "x-codex-parent-thread-id": "x" * 257}, {}, "header:x-codex-parent-thread-id"),
        (
            {"x-claude-code-session-id": "x" * 200, "x-claude-code-agent-id": "x" * 200},
            {},
            "header:x-claude-code-agent-id",
        ),
        ({"X-Thread": "a", "X-OpenWebUI-User-Id": "x" * 257}, {}, "header:x-openwebui-user-id"),
        ({"X-Thread": "a"}, {"user": " ada"}, "body:user"),
        *[
            ({}, {"metadata": {"chat_id": value}}, "body:metadata.chat_id")
            for value in ("two\nlines", " ", True, 1.5, ["a"], {})
        ],
    ],
)
def test_a_bad_id_is_refused_by_the_name_of_its_source(client, provider, headers, fields, source):
    with pytest.raises(openai.BadRequestError, match=f"The id in `{source}` must be"):
        say(client, headers, "U1", **fields)
    assert provider.requests == []


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("clients: [openwebui]", "clients: unknown program `openwebui`. Did you mean `open-webui`?"),
        ("clients: [librechat]", "opencode, open-webui. For any other, set `identify`."),
        ("identify: {conversation: [X-Thread]}", "identify: `X-Thread` is not a source."),
        ("identify: {conversation: ['query:id']}", "`query:id` is not a source."),
        ("identify: {conversation: ['header:X Thread']}", "`header:X Thread` is not a source."),
        ("identify: {user: ['body:a..b']}", "`body:a..b` is not a source."),
        ("identify: {user: ['body:']}", "`body:` is not a source."),
        ("identify: {user: [body: user]}", "identify.user[0]: expected text. Put the value in quotes."),
        ("identify: {user: ['header:Authorization']}", "holds a credential"),
    ],
)
def test_check_explains_a_bad_setting(tmp_path, capsys, text, problem):
    path = tmp_path / "config.yaml"
    path.write_text(text)
    with pytest.raises(SystemExit):
        main(["check", "--config", str(path)])
    assert problem in capsys.readouterr().err


def test_settings_are_read_as_people_type_them(serve):
    client = serve(clients="Open WebUI", identify={"conversation": "Header: X-Thread"})
    say(client, {"X-OpenWebUI-Chat-Id": "one"}, "U1")
    say(client, {"X-Thread": "two"}, "U2")
    assert conversations(client) == {"one": {}, "two": {}}


def test_an_edit_applies_while_the_server_runs(serve, configure):
    client = serve(clients=["codex"])
    configure(identify=IDENTIFY)

    def named_conversation():
        say(client, {"thread-id": "old", "X-Thread": "new"}, "U1")
        return client.headers["x-conversation-id"]

    eventually(lambda: named_conversation() == "new")
    assert client.stored("new")[0] == "U1"


def test_claude_code_compacts_and_measures_its_context_without_memory(client, provider):
    chat = {"id": None, "headers": {"x-claude-code-session-id": "chat"}}
    client.ask("U1 " * 100, **chat)
    count = client.anthropic.messages.count_tokens
    assert count(model="main", messages=[user("U2")], extra_headers=chat["headers"]).input_tokens < 20
    parts = [{"type": "text", "text": text} for text in ("A reminder.", "CRITICAL: Respond with TEXT ONLY.")]
    client.ask(parts, **chat)
    assert (provider.prompt, len(client.stored("chat"))) == ([user(parts)], 2)


@pytest.mark.parametrize(
    ("question", "is_stored"), [("U1", True), ("CRITICAL: Respond with TEXT ONLY", False)]
)
def test_the_last_prompt_is_found_behind_results_and_asides(client, question, is_stored):
    messages = [user(question), calls("c1"), result("c1"), system("A reminder.")]
    say(client, {"x-claude-code-session-id": "chat"}, *messages)
    assert bool(conversations(client)) == is_stored
