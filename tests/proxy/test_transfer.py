import json
import shutil
import sqlite3
import time
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest
from langchain_core import messages as lc
from msgspec.structs import replace

from middleware.errors import StoreError
from middleware.memory import Memory
from middleware.stores import FORMAT, Head, Key, create_store
from middleware.stores.guard import GuardedStore
from proxy.cli import main
from proxy.transfer.bulk import PAGE
from proxy.transfer.export import export_tenants
from tests.harness import ROOT, eventually, write_config
from tests.provider import Fail, assistant, brief, calls, result, system, user
from tests.servers import on

DATA = ROOT / "tests/data/format1"
EXPORT = (DATA / "export.jsonl").read_text("utf-8")
REEXPORTED = EXPORT.replace('"format":1', f'"format":{FORMAT}', 1)  # The records are the same.
NOW = int(time.time())


class Cli:
    """Runs commands in the test's folder, and so with the config of any server that it starts."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        self._capsys.readouterr()
        main(arguments)
        out, self.remarks = self._capsys.readouterr()
        return out

    def fail(self, *arguments):
        """The message."""
        with pytest.raises(SystemExit, match=r"^1$"):
            self(*arguments)
        return self._capsys.readouterr().err

    def load(self, content, *options, name="c.json"):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self("import", name, *options)

    def refuse(self, *arguments, **options):
        """The message. The store must be as it was."""
        before = self("export")
        with pytest.raises(SystemExit, match=r"^1$"):
            self.load(*arguments, **options)
        message = self._capsys.readouterr().err
        assert self("export") == before
        return message

    def messages(self, id="c"):
        listed = ("id", "created_at", "status", "turn", "tokens")
        found = json.loads(self("show", id, "--json"))["messages"]
        return [{key: value for key, value in message.items() if key not in listed} for message in found]


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return Cli(capsys)


def settings(**config):
    write_config(Path("config.yaml"), config)


def jsonl(values):
    return "".join(json.dumps(value, separators=(",", ":")) + "\n" for value in values)


def conversation(id, turns, text="hi", tenant="default", updated=NOW):
    times = {"created": 5, "updated": updated * 10**6}
    yield {"type": "conversation", "tenant": tenant, "id": id, "records": turns, "turns": turns, **times}
    for turn in range(1, turns + 1):
        place = {"parent": turn - 1, "turn": turn, "total": 9 * turn, "tokens": 9}
        yield {"id": "ab", "at": 1, **place, "messages": [user(text), assistant(f"A{turn}")]}


def export_of(*conversations):
    lines = (line for lines in conversations for line in lines)
    end = {"type": "end", "conversations": len(conversations)}
    return jsonl([{"type": "backscroll-export", "format": FORMAT}, *lines, end])


@on("file", "sqlite", "redis", "postgresql", "mysql")
def test_every_store_gives_back_what_it_was_given(cli, store_url):
    settings(store={"url": store_url})
    others = export_of(
        conversation("c", 2, "\0\ud83d\u2028", "zen"), conversation("long/1", 2 * PAGE + 20, tenant="zen")
    )
    assert cli.load(EXPORT + others) == "Conversations: 3 new.\n"
    assert "conversations of: zen" in cli.remarks
    assert cli.load(EXPORT + others) == "Conversations: 3 unchanged.\n"
    assert cli("export", "--tenant", "default") == REEXPORTED
    assert cli("export", "--tenant", "zen") == others


def test_what_a_server_stores_can_be_imported(cli, serve, provider):
    client = serve(
        {"policy": "summary", "turns": 2, "summarizer": "summarizer", "recall": {"max_tokens": 99}}
    )
    client.say(system("one"), "example", assistant("reply"), "kiwi", headers={"Idempotency-Key": "k"})
    for word in "plum", "fig", "pear":
        client.say(word)
    eventually(lambda: client.context()["summary"])
    provider.summarize = lambda _: Fail(500)
    provider.script.append(calls("k"))
    client.say(system("two"), "kiwi again", system("aside"))
    client.say(result("k"))
    eventually(lambda: client.say("more") and client.context()["summary_status"]["state"] == "failing")
    client.say("plum", assistant("A2"), "edited")
    client.say("anew", headers={"X-Conversation-Mode": "replace"})
    client.sdk.conversations.create()
    transcript, exported = client.messages(all="true"), cli("export")
    cli("delete", "c")
    assert cli.load(exported).count("1 ") == 2
    assert client.messages(all="true") == transcript


def test_export_of_given_ids(cli):
    cli.load(export_of(conversation("a", 1), conversation("b", 1), conversation("b", 2, tenant="zen")))
    assert cli("export", "b", "b") == export_of(conversation("b", 1), conversation("b", 2, tenant="zen"))
    with pytest.raises(SystemExit, match=r"^1$"):
        cli("export", "a", "missing")


def test_a_later_export_adds_only_what_is_new(cli):
    earlier, later = export_of(conversation("c", 2, updated=9)), export_of(conversation("c", 5))
    cli.load(earlier)
    assert cli.load(later) == "Conversations: 1 extended.\n"
    assert cli.load(earlier) == "Conversations: 1 unchanged.\n"
    assert cli("export") == later


def test_a_conflict_imports_nothing(cli):
    cli.load(export_of(conversation("c", 2)))
    message = cli.refuse(export_of(conversation("new", 1), conversation("c", 3, "other")))
    assert "c.json: line 4: Tenant `default` already has a conversation `c`" in message
    assert "comes twice" in cli.refuse(export_of(conversation("d", 1)) * 2)


@pytest.mark.parametrize("plain", [False, True])
def test_an_interrupted_import_can_be_run_again(cli, monkeypatch, plain):
    turns = 2 * PAGE
    messages = [message for turn in range(turns) for message in (user("hi"), assistant(f"A{turn + 1}"))]
    content, append = messages if plain else export_of(conversation("c", turns)), GuardedStore.append

    async def failing(store, key, head, rows):
        if head.length > PAGE:
            raise StoreError("it is full")
        return await append(store, key, head, rows)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(GuardedStore, "append", failing)
        cli.load(content)
    assert json.loads(cli("list", "--json"))["turns"] == PAGE
    assert cli.load(content) == "Conversations: 1 extended.\n"
    assert cli.messages() == messages


def test_an_export_cut_anywhere_is_refused(cli):
    whole = export_of(conversation("a", 2), conversation("b", 1))
    ends = [at for at, character in enumerate(whole[:-1]) if character == "\n"]
    for end in ends:
        assert "cut short" in cli.refuse(whole[: end + 1])
        assert "cut short" in cli.refuse(whole[: end + 9])
    lines = whole.splitlines(keepends=True)
    assert "line 4: `a` lacks some" in cli.refuse("".join(lines[:3] + lines[4:]))
    assert "Expected 2 conversations" in cli.refuse("".join(lines[:1] + lines[4:]))
    assert "empty" in cli.refuse("")


@pytest.mark.parametrize(
    ("line", "change", "problem"),
    [
        ('"format"', {"format": FORMAT + 1}, "Upgrade Backscroll"),
        ('"tenant"', {"id": "a\nb"}, "control characters"),
        ('"tenant"', {"tenant": "x" * 257}, "256 bytes"),
        ('"tenant"', {"updated": 2**63}, "$.updated"),
        ("Oslo?", {"id": "a_b"}, "`id`"),
        ("Oslo?", {"at": 10**15}, "`at`"),
        ("Oslo?", {"parent": 99}, "`parent` must be below"),
        ("A story?", {"parent": 6}, "superseded"),
        ("Oslo?", {"turn": 7}, "`turn`"),
        ("Oslo?", {"total": 1}, "`total`"),
        ("Åse", {"continues": True}, "`continues`"),
        ("Oslo?", {"messages": [{"content": "x"}]}, "`role`"),
        ("Oslo?", {"messages": [user([{"text": 1}])]}, "$.content[0]"),
        ("Oslo?", {"messages": [assistant("x", **{"@items": [1]})]}, "@items"),
        ("Oslo?", {"messages": [assistant("x", deep=json.loads("[" * 300 + "]" * 300))]}, "nested"),
        ("Oslo?", {"state": {"system": 2}}, "`system` points to record 2"),
        ("Oslo?", {"state": {"summary": 99}}, "`summary` points"),
        ("Oslo?", {"state": {"failure": 99}}, "`failure` points"),
        ("Oslo?", {"state": {"given": [1, 99]}}, "`given`"),
        ("Oslo?", {"state": {"claim": 2**40}}, "`claim`"),
        ("Oslo?", {"pin": {"first": 1, "summary": 1}}, "`summary` points"),
        ("Oslo?", {"pin": {"first": 0}}, "`pin`"),
        ("Oslo?", {"receipt": ["main", "w", 1, 0, None, 0, [], {"summary": 1}]}, "`summary` points"),
        ("Oslo?", {"receipt": ["main", "w", 1, 0, None, 0, [], {"end": 99}]}, "`receipt`"),
        ("Be brief", {"note": None}, "Expected `object`"),
        ("topic", {"note": {"topic": 1}}, "Expected `str`"),
        (
            "S1",
            {"note": {"text": "", "tokens": 1, "turn": 1, "through": 99, "total": 1, "previous": 0}},
            "summary does not",
        ),
    ],
)
def test_a_bad_export_is_refused_at_its_line(cli, line, change, problem):
    lines = EXPORT.splitlines()
    index = next(index for index, text in enumerate(lines) if line in text)
    lines[index] = json.dumps(json.loads(lines[index]) | change)
    message = cli.refuse("\n".join(lines))
    assert message.startswith(f"backscroll: c.json: line {index + 1}: ")
    assert problem in message


def test_expired_conversations_need_a_decision(cli):
    settings(store={"ttl": "1d"})
    content = export_of(conversation("fresh", 1), conversation("old", 1, updated=NOW - 90_000))
    assert "`old` has been idle" in cli.refuse(content)
    assert cli.load(content, "--expired", "skip") == "Conversations: 1 new, 1 skipped as expired.\n"
    assert cli.load(content, "--expired", "renew") == "Conversations: 1 unchanged, 1 renewed.\n"
    assert cli.load(content) == "Conversations: 2 unchanged.\n"


def test_tenants(cli):
    settings(auth={"keys": {"acme": ["a"]}})
    cli.load([user("hi")], name="only.json")
    cli.load(export_of(conversation("moved", 1)), "--tenant", "acme")
    assert "merge" in cli.refuse(EXPORT + export_of(conversation("d", 1, tenant="zen")), "--tenant", "acme")
    settings(auth={"keys": {"acme": ["a"], "zen": ["z"]}})
    assert "--tenant: acme, zen" in cli.refuse([user("hi")])
    cli.load([user("hi")], "--tenant", "zen", "--id", "named")
    found = {(row["tenant"], row["id"]) for row in map(json.loads, cli("list", "--json").splitlines())}
    assert found == {("acme", "only"), ("acme", "moved"), ("zen", "named")}


@pytest.mark.parametrize("lag", [0, 300])
async def test_export_misses_no_conversation_that_moves(lag):
    store, count = create_store("memory://"), 4 * PAGE
    for number in range(count):
        await store.append(Key("t", str(number)), Head(1, 1, 0, 1, number + 1), [b"{}"])
    clock = iter(range(count + 1 - lag, 10**9))

    conversations = store.conversations

    async def list_then_write_to_the_oldest(*arguments, **options):
        page = await conversations(*arguments, **options)
        for id, head in (await conversations("t", count))[-100:]:
            await store.append(
                Key("t", id), replace(head, length=head.length + 1, updated=next(clock)), [b"{}"]
            )

        return page

    store.conversations, lines = list_then_write_to_the_oldest, []
    await export_tenants(Memory(store), ["t"], lines.extend)
    assert sorted(int(line["id"]) for line in map(json.loads, lines) if "id" in line) == list(range(count))


def test_a_conversation_deleted_during_its_export_is_not_imported(cli, monkeypatch):
    cli.load(export_of(conversation("gone", 2 * PAGE), conversation("kept", 1)))
    read = GuardedStore.read

    async def read_then_delete(store, key, *arguments):
        rows = await read(store, key, *arguments)
        await store.delete(Key("default", "gone"))
        return rows

    monkeypatch.setattr(GuardedStore, "read", read_then_delete)
    assert cli.load(cli("export")) == "Conversations: 1 unchanged.\n"
    assert cli("export") == export_of(conversation("kept", 1))


@pytest.mark.parametrize(("conversations", "turns"), [(1, 3000), (1500, 2)])
def test_memory_does_not_follow_the_size_of_the_export(cli, monkeypatch, conversations, turns):
    source, copy = Path("in.jsonl"), Path("out.jsonl")
    source.write_text(export_of(*(conversation(f"{n:04}", turns, "x" * 4000) for n in range(conversations))))
    cli.load(export_of())  # Imports the modules.
    with copy.open("w") as file, monkeypatch.context() as patch:
        tracemalloc.start()
        main(["import", source.name])
        patch.setattr("sys.stdout", file)
        main(["export"])
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert copy.read_bytes() == source.read_bytes()
    assert peak < source.stat().st_size / 2


MESSAGES = [user("Grüße, 世界\u2028"), calls("k"), result("k"), assistant("Sunny.")]
LISTED = json.dumps(MESSAGES, indent=2, ensure_ascii=False)


@pytest.mark.parametrize(
    "content",
    [
        MESSAGES,
        {"model": "m", "messages": MESSAGES},
        "\ufeff\r\n" + LISTED.replace("\n", "\r\n"),
        "\ufeff" + "\r\n\r\n".join(json.dumps(message, ensure_ascii=False) for message in MESSAGES),
        [message | {"role": message["role"].title()} for message in MESSAGES],
        [message | {"@model": "ours", "@items": 1} for message in MESSAGES],
    ],
    ids=["list", "object", "windows", "lines", "capitals", "private fields"],
)
def test_message_files_however_they_are_saved(cli, content):
    assert cli.load(content, name="café 1.json") == "Conversations: 1 new.\n"
    assert cli.messages("café 1") == MESSAGES


def test_an_export_however_it_is_saved(cli):
    cli.load("\ufeff\r\n" + EXPORT.replace("\n", "\r\n\r\n"))
    assert cli("export") == REEXPORTED
    sorted_keys = (json.dumps(json.loads(line), sort_keys=True) for line in EXPORT.splitlines())
    assert cli.load("\n".join(sorted_keys)) == "Conversations: 1 unchanged.\n"


def test_a_langchain_history(cli, client, provider):
    image = {"type": "image", "base64": "AA==", "mime_type": "image/png"}
    blocks = [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "Looking.", "index": 1}]
    history = [
        lc.SystemMessage("Be brief."),
        lc.HumanMessage(["Where?", image], name="ann"),
        lc.AIMessage(blocks, tool_calls=[{"name": "weather", "args": {"city": "Oslo"}, "id": "k"}]),
        lc.ToolMessage("sunny", tool_call_id="k"),
        lc.AIMessageChunk("Oslo."),
        lc.ChatMessage("Thanks", role="User"),
        lc.AIMessage("Welcome."),
    ]
    cli.load(lc.messages_to_dict(history))
    client.say("More")
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
    assert provider.prompt == [
        system("Be brief."),
        user([{"type": "text", "text": "Where?"}, picture]) | {"name": "ann"},
        calls("k") | {"content": "Looking."},
        result("k"),
        assistant("Oslo."),
        user("Thanks"),
        assistant("Welcome."),
        user("More"),
    ]


def test_a_message_file_adds_only_what_is_new(cli, client):
    messages = [system("S"), user("yes"), assistant("A"), user("yes"), assistant("A")]
    cli.load(messages[:2])
    assert cli.load(messages) == "Conversations: 1 extended.\n"
    assert cli.load(messages) == cli.load(messages[:3]) == "Conversations: 1 unchanged.\n"
    assert client.stored() == ["yes", "A", "yes", "A"]
    assert "turn 2" in cli.refuse([*messages[:3], user("no")])
    assert "system prompt" in cli.refuse([system("other"), *messages[1:]])
    client.http.post("/v1/conversations/c/rewind", json={"turns": 1}).raise_for_status()
    assert cli.load(messages) == "Conversations: 1 unchanged.\n"
    assert "superseded" in cli.refuse([*messages, user("more")])


def test_what_show_prints_can_be_imported(cli):
    cli.load(EXPORT)
    cli.load(cli("show", "c", "--json", "--all"), name="copy.json")
    assert brief(cli.messages("copy")) == brief(cli.messages())
    assert "Be brief." in cli("show", "copy")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ([user("a"), user(5)], "message 2: Expected `str | array | null`"),
        ([user("a"), "b"], "message 2: Expected a message"),
        ([{"role": "jedi", "content": "a"}], "message 1: The role `jedi`"),
        ([{"role": "user", "text": "a"}], "message 1: It has no `content`"),
        ([{"type": "human", "data": {}}], "message 1: Object missing required field `content`"),
        (jsonl([user("a")]) + "\n{}", "line 3: A message needs `role`"),
        (jsonl([user("a")]) + "{oops", "line 2, column 2: It is not valid JSON"),
        ("[" * 1_000_000, "line 1: It is nested too deeply"),
        ('[\n"é"]'.encode("latin-1"), "line 2: It is not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) and ": " in value else "",
)
def test_a_bad_message_file_is_refused_at_its_place(cli, content, problem):
    assert cli.refuse(content).startswith(f"backscroll: c.json: {problem}")


def test_one_bad_file_does_not_stop_the_others(cli, capsys):
    Path("good.json").write_text(json.dumps([user("hi")]))
    Path(" .json").write_text(json.dumps([user("hi")]))
    with pytest.raises(SystemExit, match=r"^1$"):
        cli("import", "missing.json", " .json", "good.json")
    missing, blank = capsys.readouterr().err.splitlines()
    assert missing == "backscroll: missing.json: No such file or directory."
    assert "not blank" in blank
    assert cli.messages("good") == [user("hi")]


@pytest.mark.parametrize("form", ["export", "sqlite", "files"])
def test_format_1_opens_and_continues(cli, serve, provider, tmp_path, form):
    store = {}
    if form == "export":
        cli.load(EXPORT)
    elif form == "sqlite":
        with closing(sqlite3.connect("backscroll.db")) as database:
            database.executescript((DATA / "sqlite.sql").read_text())
    else:
        store["url"] = shutil.copytree(DATA / "files", tmp_path / "files").as_uri()
    client = serve({"policy": "summary", "turns": 9}, store=store)

    recent = ["Another way?", "By Responses", "Fold it", "A7"]
    older = ["I am Åse 🙂", "A1", "Weather in Oslo?", "call:call_1", "result:call_1", "A3"]
    assert client.stored() == [*older, "A story?", "Once upon", *recent]
    assert client.messages()[7]["status"] == "interrupted"
    assert client.superseded() == ["Regretted", "A4"]
    assert client.sdk.conversations.retrieve("c").metadata == {"topic": "weather"}
    assert any(item.type == "reasoning" for item in client.sdk.conversations.items.list("c"))

    client.respond("And now?")
    assert "Be brief." in str(provider.requests[-1])
    client.say("Last")
    prompt, summary, _, *rest = brief(provider.prompt)
    assert (prompt, rest) == ("Be brief.", [*recent, "And now?", "A1", "Last"])
    assert "<summary>\nS1\n</summary>" in summary


@on("sqlite", "file", "postgresql", "mysql", "redis")
def test_format_2_opens_and_continues(cli, serve, provider, store_target):
    exported = (DATA.with_name("format2") / "export.jsonl").read_text("utf-8")
    settings(store={"url": store_target.url})
    cli.load(exported)
    assert cli("export").splitlines()[1:] == exported.splitlines()[1:]
    client = serve(store={"url": store_target.url})

    older = ["I am Åse, from Bergen 🙂", "A1", "Weather in Oslo?", "call:call_1", "result:call_1", "A3"]
    recent = ["As JSON?", "{A5", "Thanks", "A6"]
    assert client.stored() == [*older, "A list?", "A4", *recent]
    assert client.superseded() == ["I am Åse 🙂", "[Keep it short]", "A list?", "A4"]

    compacted = [
        "Recap: Åse asked about the weather.",
        recent[0],
        assistant("{A5"),
        "Thanks",
        assistant("A6"),
    ]
    client.say(*compacted, "[Keep it short]", "Bye")
    assert len(provider.prompt) == 7
    assert client.stored()[-3:] == ["A6", "Bye", "A1"]


def test_what_is_stored_under_an_unfilled_template_still_opens(cli, serve):
    client = serve()
    cli.load([user("U1"), assistant("A1")], "--id", "{{CHAT_ID}}")
    assert client.stored("{{CHAT_ID}}") == ["U1", "A1"]
    assert brief(cli.messages("{{CHAT_ID}}")) == ["U1", "A1"]
