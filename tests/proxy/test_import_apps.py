"""The exports of chat apps, and data sets: the branch on screen, its dates, and a count of the rest."""

import html
import json
import random
import tracemalloc
from base64 import b64decode
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from middleware.messages import calls_of, signature_of
from proxy.transfer import source
from proxy.transfer.verify import BadFile, Place
from tests.provider import assistant, calls, check_prompt, result, system, user
from tests.proxy.test_import_formats import PICTURE, PNG, text
from tests.proxy.test_transfer import cli, jsonl, settings  # noqa: F401

# ruff: noqa: F811

MARCH = 1709294400  # 2024-03-01T12:00:00Z


def node(role, content, name=None, **fields):
    content = {"content_type": "text", "parts": [content]} if isinstance(content, str) else content
    return {"author": {"role": role, "name": name}, "content": content, "recipient": "all", **fields}


def chatgpt(*messages, id="c"):
    """One branch, with a minute between messages."""
    mapping = {"0": {"message": None, "parent": None}}
    for number, message in enumerate(messages, 1):
        dated = {"create_time": MARCH + 60.01 * number} | message
        mapping[str(number)] = {"message": dated, "parent": str(number - 1)}
    times = {"create_time": MARCH + 0.5, "update_time": MARCH + 3600.5}
    return {
        "conversation_id": id,
        "title": "Fjords",
        **times,
        "mapping": mapping,
        "current_node": str(len(messages)),
    }


def exchange(question="Hi", answer="Hello", id="c"):
    return chatgpt(node("user", question), node("assistant", answer), id=id)


def zipped(files):
    with ZipFile(data := BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return data.getvalue()


def shown(cli, id="c"):
    return json.loads(cli("show", id, "--json"))


def ids(cli):
    return sorted(json.loads(line)["id"] for line in cli("list", "--json").splitlines())


def left_out(cli):
    lines = (line.partition(": left out ")[2].rpartition(": ") for line in cli.remarks.splitlines())
    return {what: int(count) for what, _, count in lines}


@pytest.fixture
def given(cli, client, provider):
    """Imports a file, twice. Returns what the provider is then given, in short, and what was left out."""

    def short(message):
        said = [message["content"]] if message.get("content") else []
        return message["role"], *said, *(signature_of(call) for call in calls_of(message))

    def run(content):
        assert cli.load(content) == "Conversations: 1 new.\n"
        counts = left_out(cli)
        assert cli.load(content) == "Conversations: 1 unchanged.\n"
        client.say("More")
        check_prompt(provider.prompt)
        return list(map(short, provider.prompt[:-1])), counts

    return run


def test_chatgpt_keeps_the_chosen_branch_its_title_and_its_dates(cli):
    saved = chatgpt(node("user", "Q1"), node("assistant", "A1"), node("user", "Q2", create_time=None))
    saved["mapping"]["later"] = {"message": node("assistant", "Regenerated"), "parent": "1"}
    cli.load([saved])
    assert left_out(cli) == {"messages on other branches": 1}
    found = shown(cli)
    assert [(message["content"], message["created_at"] - MARCH) for message in found["messages"]] == [
        ("Q1", 60),
        ("A1", 120),
        ("Q2", 120),
    ]
    assert (found["created_at"], found["updated_at"], found["turns"]) == (MARCH, MARCH + 3600, 2)
    assert found["metadata"] == {"title": "Fjords", "imported_from": "ChatGPT"}
    exported = cli("export")
    cli("delete", "c")
    assert cli.load(exported) == "Conversations: 1 new.\n"


def test_chatgpt_tools_voice_and_instructions(given, client):
    mark = "\ue200cite\ue202turn0search1\ue201"
    references = {"content_references": [{"matched_text": mark, "alt": "([Yr](http://yr.test))"}]}
    charted = {"aggregate_result": {"messages": [{"image_url": "file-service://file-a"}, {"text": "ok"}]}}
    voice = [
        {"content_type": "audio_transcription", "text": "Weather?"},
        {"content_type": "audio_asset_pointer"},
    ]
    saved = chatgpt(
        node("system", ""),
        node("user", {"content_type": "user_editable_context", "user_instructions": "Be brief."}),
        node("user", {"content_type": "multimodal_text", "parts": voice}),
        node("assistant", {"content_type": "model_editable_context", "model_set_context": ""}),
        node("assistant", {"content_type": "thoughts", "thoughts": [{"summary": "Plan", "content": "hm"}]}),
        node("assistant", {"content_type": "reasoning_recap", "content": "Thought for 2s"}),
        node("assistant", {"content_type": "code", "text": 'search("Oslo")'}, recipient="web.run"),
        node("tool", {"content_type": "tether_browsing_display", "result": "1 page"}, "web.run"),
        node("tool", {"content_type": "tether_quote", "title": "Yr", "text": "Sun"}, "web.run"),
        node("assistant", '{"plot": 1}', recipient="python"),
        node("tool", {"content_type": "execution_output", "text": "ok"}, "python", metadata=charted),
        node("assistant", {"content_type": "hologram"}),
        node("assistant", f"\ue203Sunny.\ue204 {mark}\ue200cite\ue202turn9\ue201", metadata=references),
    )
    assert given([saved]) == (
        [
            ("system", "Be brief."),
            ("user", "Weather?"),
            ("assistant", ("web_run", '{"input":"search(\\"Oslo\\")"}')),
            ("tool", "1 page"),
            ("assistant", ("web_run", "{}")),
            ("tool", "Yr\nSun"),
            ("assistant", ("python", '{"plot": 1}')),
            ("tool", "ok\n\n[Not imported: chart]"),
            ("assistant", "Sunny. ([Yr](http://yr.test))"),
        ],
        {
            "content of the kind `audio_asset_pointer`": 1,
            "content of the kind `hologram`": 1,
            "citations": 1,
            "attachments that are not in the file": 1,
        },
    )
    assert client.messages()[1]["reasoning_content"] == "Plan\nhm"


def test_a_zip_as_downloaded_brings_its_attachments(given):
    def picture(id):
        return {"content_type": "image_asset_pointer", "asset_pointer": f"sediment://{id}"}

    files = {"file_a1": "a.png", "file-B2": "notes.txt", "file-C3": "a.xlsx", "file_gone": "b.png"}
    asked = node(
        "user",
        {"content_type": "multimodal_text", "parts": [picture("file_a1"), picture("file_gone"), "These?"]},
        metadata={"attachments": [{"id": id, "name": name} for id, name in files.items()]},
    )
    archive = {
        "user.json": {"id": "u"},
        "export/conversations-000.json": [],
        "export/conversations-001.json": [chatgpt(asked, node("assistant", "Yes."))],
        "export/file_a1-sanitized.png": b64decode(PNG),
        "export/file-B2.dat": b"It rains.",
        "export/file-C3-a.xlsx": b"PK\0\0",
    }
    texts = "[Not imported: b.png]", "These?", "[Attached: notes.txt]\nIt rains.", "[Not imported: a.xlsx]"
    assert given(zipped(archive)) == (
        [("user", [PICTURE, *map(text, texts)]), ("assistant", "Yes.")],
        {"attachments that are not in the file": 1, "attachments that no model reads": 1},
    )


def test_claude(given, client):
    def message(uuid, parent, sender, *content, **fields):
        at = f"2024-03-01T13:0{uuid}:00.5+01:00"
        link = {"uuid": uuid, "parent_message_uuid": parent}
        return {**link, "sender": sender, "created_at": at, "text": "rendered", "content": content, **fields}

    files = {"attachments": [{"file_name": "a.txt", "extracted_content": "It rains."}]}
    files["files"] = [{"file_name": "a.txt"}, {"file_name": "b.png"}]
    page = {"type": "knowledge", "title": "Yr", "url": "http://yr.test"}
    reply = [
        {"type": "thinking", "thinking": "hm"},
        text("Looking."),
        {"type": "tool_use", "id": None, "name": "web_search", "input": {"q": "Oslo"}},
        {"type": "tool_result", "name": "web_search", "content": [page, {"type": "image"}]},
        text("Sunny."),
    ]
    root = "00000000-0000-4000-8000-000000000000"
    messages = [
        message("1", root, "human", text("Edited away")),
        message("2", root, "human", text("Weather?"), **files),
        message("3", "2", "assistant", text("Retried away")),
        message("4", "2", "assistant", *reply),
    ]
    assert given(
        zipped({"conversations.json": [{"uuid": "c", "name": "Sky", "chat_messages": messages}]})
    ) == (
        [
            ("user", "[Attached: a.txt]\nIt rains.\n\n[Not imported: b.png]\n\nWeather?"),
            ("assistant", "Looking.", ("web_search", '{"q":"Oslo"}')),
            ("tool", "Yr\nhttp://yr.test"),
            ("assistant", "Sunny."),
        ],
        {
            "messages on other branches": 2,
            "attachments that are not in the file": 1,
            "content of the kind `image`": 1,
        },
    )
    assert [message["created_at"] - MARCH for message in client.messages()[:4]] == [120, 240, 240, 240]
    assert client.messages()[1]["reasoning_content"] == "hm"


def test_an_older_export_of_claudes_has_only_text_in_order(cli):
    messages = [
        {"uuid": "a", "sender": "human", "text": "Hi"},
        {"uuid": "b", "sender": "assistant", "text": "Yo"},
    ]
    cli.load([{"uuid": "c", "name": "", "created_at": "2024-03-01T12:00:00Z", "chat_messages": messages}])
    assert cli.messages() == [user("Hi"), assistant("Yo")]
    assert shown(cli)["messages"][1]["created_at"] == MARCH


def escaped(value):
    return html.escape(json.dumps(value))


OLDER_REPLY = {
    "content": f"""<details type="reasoning" done="true">
<summary>Thought</summary>
> hm
</details>
Looking.
<details type="tool_calls" done="true" id="k" name="weather" arguments="{escaped('{"city": "Oslo"}')}"
result="{escaped("<sun>")}" files="">
<summary>Tool Executed</summary>
</details>
Sunny."""
}
NEWER_REPLY = {
    "content": "Sunny.",
    "output": [
        {"type": "reasoning", "content": [text("hm", "output_text")]},
        {"type": "message", "content": [text("Looking.", "output_text")]},
        {"type": "function_call", "call_id": "k", "name": "weather", "arguments": '{"city": "Oslo"}'},
        {"type": "function_call_output", "call_id": "k", "output": [text("<sun>", "input_text")]},
        {"type": "message", "content": [text("Sunny.", "output_text")]},
    ],
}


@pytest.mark.parametrize("reply", [OLDER_REPLY, NEWER_REPLY], ids=["details", "output"])
def test_open_webui(given, cli, client, reply):
    files = [
        {"type": "image", "url": PICTURE["image_url"]["url"]},
        {"type": "file", "name": "a.pdf", "url": "1"},
    ]
    tree = {
        "q": user("Weather?") | {"parentId": None, "timestamp": MARCH, "files": files},
        "a": {"role": "assistant", "parentId": "q", "timestamp": MARCH + 9, **reply},
        "b": assistant("Another model's", parentId="q"),
    }
    chat = {
        "history": {"currentId": "a", "messages": tree},
        "messages": [],
        "params": {"system": "Be brief."},
    }
    assert given(
        [{"id": "c", "user_id": "ann", "title": "Sky", "chat": chat | {"timestamp": MARCH * 1000}}]
    ) == (
        [
            ("system", "Be brief."),
            ("user", [text("Weather?"), PICTURE, text("[Not imported: a.pdf]")]),
            ("assistant", "Looking.", ("weather", '{"city": "Oslo"}')),
            ("tool", "<sun>"),
            ("assistant", "Sunny."),
        ],
        {"messages on other branches": 1, "attachments that are not in the file": 1},
    )
    assert client.messages()[1]["reasoning_content"] == "hm"
    assert shown(cli)["created_at"] == MARCH
    assert shown(cli)["metadata"] == {"title": "Sky", "user_id": "ann", "imported_from": "Open WebUI"}


def turns(*pairs):
    return [{"from": speaker, "value": value} for speaker, value in pairs]


def test_sharegpt(given):
    call = '{"name": "weather", "arguments": {"city": "Oslo"}}'
    said = turns(
        ("Human", "Weather?"), ("function_call", call), ("observation", "sun"), ("narrator", "Later")
    )
    chosen, rejected = turns(("gpt", "Sunny."), ("gpt", "No."))
    item = {
        "id": "c",
        "system": "S",
        "tools": "[{}]",
        "conversations": said,
        "chosen": chosen,
        "rejected": rejected,
    }
    assert given(jsonl([item])) == (
        [
            ("system", "S"),
            ("user", "Weather?"),
            ("assistant", ("weather", '{"city":"Oslo"}')),
            ("tool", "sun"),
            ("assistant", "Sunny."),
        ],
        {"messages from `narrator`": 1, "messages on other branches": 1, "lists of tool definitions": 1},
    )


def test_an_id_that_comes_again_is_told_apart_by_what_was_said(cli):
    first, second = ({"id": 7, "conversations": turns(("human", words))} for words in ("a", "b"))
    assert cli.load([first, second, first]) == "Conversations: 2 new.\n"
    assert left_out(cli) == {"conversations that come twice": 1}
    assert [cli.messages(id) for id in ids(cli)] == [[user("a")], [user("b")]]
    cli.load([second], "--id", "other")
    assert cli.messages("other-7") == [user("b")]


def test_a_fine_tuning_file_is_not_doubled_by_a_new_name_or_order(cli):
    used = [user("Weather?"), calls("k"), result("k"), assistant("Sunny.")]
    pair = {"preferred_output": [assistant("Good")], "non_preferred_output": [assistant("Bad")]}
    lines = [
        {"messages": [system("S"), *used], "images": ["a.png"]},
        {"input": {"messages": [user("Hi")]}, **pair},
    ]
    assert cli.load(jsonl(lines)) == "Conversations: 2 new.\n"
    assert left_out(cli) == {"attachments that are not in the file": 1, "messages on other branches": 1}
    assert cli.load(lines[::-1], name="copy.json") == "Conversations: 2 unchanged.\n"
    assert sorted(map(cli.messages, ids(cli)), key=len) == [[user("Hi"), assistant("Good")], used]


@pytest.mark.parametrize(
    "date", [MARCH, str(MARCH), MARCH * 1000, MARCH * 10**9, "2024-03-01 12:00", "2024-03-01T07:00:00-05:00"]
)
def test_a_file_of_messages_keeps_its_dates_and_does_not_expire(cli, date):
    settings(store={"ttl": "1d"})
    cli.load([user("Hi") | {"timestamp": date}, assistant("Yo", created_at="1/3/2024")])
    assert left_out(cli) == {"dates that are neither ISO 8601 nor Unix time": 1}
    assert [message["created_at"] for message in shown(cli)["messages"]] == [MARCH, MARCH]


def test_old_conversations_need_a_decision_under_a_ttl(cli):
    settings(store={"ttl": "1d"})
    assert "`c` has been idle" in cli.refuse([exchange()])
    assert cli.load([exchange()], "--expired", "renew") == "Conversations: 1 renewed.\n"
    assert shown(cli)["messages"][0]["created_at"] == MARCH + 60


def test_a_later_export_adds_what_is_new_and_names_what_differs(cli, capsys):
    cli.load([exchange(id=id) for id in ("same", "longer", "edited")])
    longer = chatgpt(node("user", "Hi"), node("assistant", "Hello"), node("user", "Bye"), id="longer")
    with pytest.raises(SystemExit, match=r"^1$"):
        cli.load([exchange(id="same"), longer, exchange("Ho", id="edited"), exchange(id="new"), chatgpt()])
    out, err = capsys.readouterr()
    assert out == "Conversations: 1 unchanged, 1 extended, 1 in conflict, 1 new, 1 empty.\n"
    assert "`edited`, which differs in turn 1" in err
    assert cli.messages("longer") == [user("Hi"), assistant("Hello"), user("Bye")]
    assert cli.messages("edited") == [user("Hi"), assistant("Hello")]


def test_a_client_can_resend_and_regenerate_an_imported_chat(cli, client):
    cli.load([chatgpt(*(node(role, f"{role} {n}") for n in (1, 2) for role in ("user", "assistant")))])
    client.say("user 1", assistant("assistant 1"), "user 2")
    client.say("user 1", assistant("assistant 1"), "user 2", assistant("A1"), "More")
    assert client.stored() == ["user 1", "assistant 1", "user 2", "A1", "More", "A2"]


def test_a_client_can_edit_a_turn_from_a_file_of_messages(cli, client):
    cli.load([user("Q1"), assistant("one"), user("Q2"), assistant("two")])
    client.say("Q1", assistant("one"), "Edited")
    assert client.stored() == ["Q1", "one", "Edited", "A1"]


LOOP = exchange()
LOOP["mapping"]["1"]["parent"] = "2"
WHOLE = zipped({"conversations.json": [exchange()]})


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ([exchange(), {"chat_messages": []}], "conversation 2: It is not a ChatGPT conversation"),
        ([exchange(), {"mapping": {"a": 1}}], "conversation 2: Expected `object`, got `int` - at `$.mapping"),
        ([LOOP], "conversation 1: Its messages' parents form a loop"),
        ([exchange(id="a\nb")], "conversation 1: A conversation id"),
        (json.dumps([exchange()])[:-1], "line 1: The file is cut short"),
        (jsonl([[user("a")], [user("b")]]), "line 2: More follows"),
        (jsonl([{"messages": []}, {"messages": [user(5)]}]), "line 2, message 1: Expected `str"),
        ([{"prompt": "a", "completion": "b"}], "the first item: It is neither a message"),
        (zipped({"conversations.json": [exchange(), 5]}), "conversations.json, conversation 2: It is not"),
        (zipped({"inner.zip": WHOLE}), "The zip has no conversations.json"),
        (WHOLE[:-30], "The zip is damaged"),
        (WHOLE[:70] + bytes(9) + WHOLE[79:], "The zip is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 80 else "",
)
def test_a_bad_file_is_refused_at_its_place(cli, content, problem):
    assert cli.refuse(content).startswith(f"backscroll: c.json: {problem}")


@pytest.mark.parametrize("seed", range(5))
def test_items_and_errors_are_the_same_wherever_the_window_ends(monkeypatch, seed):
    def read(text):
        with Place() as place:
            return [item for _, item in source.Text(BytesIO(text.encode()), len_read.append).items(place)]

    chance, len_read = random.Random(seed), []
    atoms = ['é"\\\n' * 20, "\ud83d…", "\udc00", "🙂", 10**30, -1.5e-7, None, True, [], {"],": "}"}]
    items = [{"k": chance.choices(atoms, k=chance.randrange(5))} for _ in range(12)]
    whole = json.dumps(items, indent=chance.choice([None, 1]))
    for window in range(1, 60):
        monkeypatch.setattr(source, "_WINDOW", window)
        len_read.clear()
        assert read(whole) == items
        assert sum(len_read) == len(whole)
        assert read(jsonl(items)) == items
        at = whole.index('"k"', chance.randrange(whole.rindex('"k"')))
        broken = whole[:at] + "?" + whole[at:]
        with pytest.raises(json.JSONDecodeError) as expected:
            json.loads(broken)
        with pytest.raises(BadFile, match=f"^line {expected.value.lineno}, column {expected.value.colno}:"):
            read(broken)
        with pytest.raises(BadFile):
            read(whole[: chance.randrange(1, len(whole))])


@pytest.mark.parametrize("shape", ["conversations", "messages", "pictures"])
def test_memory_does_not_follow_the_size_of_the_file(cli, shape):
    words = "x" * 8000
    if shape == "conversations":
        content = [exchange(words, id=str(number)) for number in range(1500)]
    elif shape == "messages":
        content = [user(words), assistant("A")] * 1500
    else:
        picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 400_000}}
        content = [{"id": number, "messages": [user([picture])]} for number in range(60)]
    Path("big.json").write_text(json.dumps(content))
    cli.load([exchange()])  # Imports the modules, and loads the tokenizer.
    tracemalloc.start()
    cli("import", "big.json")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    turns = sum(json.loads(line)["turns"] for line in cli("list", "--json").splitlines())
    assert turns == 1 + (60 if shape == "pictures" else 1500)
    assert peak < Path("big.json").stat().st_size / 2
