import json
import os
import pty
import signal
import subprocess
import sys
import termios
from importlib.metadata import version

import pytest

from proxy.cli import main
from tests.harness import COMMAND, ROOT, eventually, free_port, write_config
from tests.provider import DONE, DROP, HANG, Fail, Raw, assistant, brief, calls, chunk, result, system, user

KEYS = {"keys": {"acme": ["acme-key"], "zen": ["zen-key"]}}
NASTY = "a\x1b]0;title\x07\x9b2J\rb\ud83d"
SPELT_OUT = r"a\u001b]0;title\u0007\u009b2J\u000db\ud83d"


def start(*arguments, **options):
    return subprocess.Popen([*COMMAND, *arguments], env=os.environ | {"PYTHONPATH": str(ROOT)}, **options)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "import", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--config" in done.stdout
    assert "proxy.cli" in imported
    assert not imported & {"middleware", "msgspec", "httpx", "asyncio", "tqdm", "yaml"}


def test_version(capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["--version"])
    assert capsys.readouterr().out == f"backscroll {version('backscroll')}\n"


def test_init_writes_the_shipped_config_and_never_overwrites(cli, tmp_path):
    cli("init")
    assert (tmp_path / "config.yaml").read_bytes() == (ROOT / "config.yaml").read_bytes()
    assert "config.yaml is valid" in cli("check")
    (tmp_path / "config.yaml").write_text("mine")
    assert "exists" in cli("init", fails=True)
    assert (tmp_path / "config.yaml").read_text() == "mine"
    assert "no/such.yaml: No such file" in cli("init", "--config", "no/such.yaml", fails=True)


def test_check_lists_the_routes(cli, tmp_path):
    routes = {
        "echo": {"model": "echo", "memory": {"policy": "window", "recall": {"max_tokens": 9}}},
        "gpt": {"model": "openai/gpt-4o", "api_key": "secret-key", "memory": {"policy": "none"}},
        "groq/*": {},
        "slow": {"model": "groq/llama", "via": "litellm", "memory": {"policy": "none"}},
        "retried": {"model": "groq/llama", "params": {"max_retries": 2}, "memory": {"policy": "none"}},
        "local": {"model": "ollama_chat/llama", "memory": {"policy": "none"}},
        "*": {},
    }
    write_config(tmp_path / "config.yaml", {"routes": routes})
    assert [" ".join(line.split()) for line in cli("check").splitlines()[3:]] == [
        "echo echo built in window turns=10 recall=9",
        "gpt openai/gpt-4o direct none",
        "groq/* groq/* fast token_budget max_tokens=8000 keep_resent=true",
        "slow groq/llama litellm none",
        "retried groq/llama litellm none",
        "local ollama_chat/llama litellm none",
        "* * by model token_budget max_tokens=8000 keep_resent=true",
        "",
        "The sqlite store answers.",
    ]


def test_check_points_out_a_model_with_no_provider_and_shows_recall_across_chats(cli, tmp_path, capsys):
    routes = {"typo": {"model": "gpt4o"}, "fine": {"model": "gpt-4o"}, "*": {}, "echo": {}}
    memory = {"policy": "window", "turns": 1, "recall": {"scope": "user"}}
    write_config(tmp_path / "config.yaml", {"routes": routes, "memory": memory})
    main(["check"])
    out, err = capsys.readouterr()
    assert "recall=1500 scope=user" in out
    assert err == "routes.typo: no provider is known for `gpt4o`. Name one, as in openai/gpt4o.\n"


def test_check_names_a_package_that_a_route_lacks(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("proxy.providers.packages.find_spec", lambda name: None)
    write_config(tmp_path / "config.yaml", {"routes": {"g": {"model": "vertex_ai/gemini-2.5-flash"}}})
    assert "routes.g: vertex_ai/ models need the Python module google.auth" in cli("check", fails=True)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"memory": {"policy": "window", "trns": 3}}, "Did you mean `turns`?"),
        ({"server": {"host": "0.0.0.0"}}, "config.yaml: server.host"),
        ({"store": {"url": "sqlite:///config.yaml"}}, "not a SQLite database"),
    ],
)
def test_check_names_what_is_wrong(cli, tmp_path, config, message):
    write_config(tmp_path / "config.yaml", config)
    assert message in cli("check", fails=True)


@pytest.mark.parametrize("command", ["check", "list", "show c", "delete c", "export", "import x"])
def test_a_store_that_is_down_is_one_message(cli, tmp_path, command):
    write_config(tmp_path / "config.yaml", {"store": {"url": f"redis://:hunter2@127.0.0.1:{free_port()}"}})
    message = cli(*command.split(), fails=True)
    assert message.startswith("The conversation store is unavailable")
    assert "hunter2" not in message


def test_a_memory_store_cannot_be_reached(cli, tmp_path):
    write_config(tmp_path / "config.yaml", {"store": {"url": "memory://"}})
    assert "only inside the server" in cli("list", fails=True)


def test_list_show_and_delete_find_the_tenant(cli, serve):
    acme = serve(auth=KEYS).with_key("acme-key")
    assert cli("list") == ""
    acme.say("mine", id="shared")
    acme.say("only", id="own")
    acme.with_key("zen-key").say("theirs", id="shared")

    rows = [line.split()[-3:] for line in cli("list").splitlines()[1:]]
    assert rows == [["1", "acme", "own"], ["1", "acme", "shared"], ["1", "zen", "shared"]]
    assert json.loads(cli("list", "--json", "--tenant", "zen"))["id"] == "shared"
    assert "only" in cli("show", "own")
    assert "theirs" in cli("show", "shared", "--tenant", "zen")
    assert "acme, zen" in cli("delete", "shared", fails=True)
    assert "no conversation `own` in tenant `zen`" in cli("delete", "own", "--tenant", "zen", fails=True)
    assert "1 to 256 bytes" in cli("show", " ", fails=True)

    cli("delete", "shared", "--tenant", "acme")
    assert acme.stored("shared") == []
    assert "theirs" in cli("show", "shared")


def test_show(cli, client, provider):
    provider.script.append(calls("k"))
    client.say(system("Be brief."), "Weather?\nIn Oslo.")
    client.say(result("k"))
    client.say("regretted")
    client.http.post("/v1/conversations/c/rewind", json={"turns": 1}).raise_for_status()

    text = cli("show", "c")
    assert "system\n    Be brief.\n" in text
    assert "\n    Weather?\n    In Oslo.\n" in text
    assert '[calls weather({"city":"Oslo"})]' in text
    assert "regretted" not in text
    assert "superseded)\n    regretted" in cli("show", "c", "--all")
    assert json.loads(cli("show", "c", "--json"))["messages"] == client.messages()
    assert json.loads(cli("show", "c", "--json", "--all"))["messages"] == client.messages(all="true")


def test_text_cannot_drive_the_terminal(cli, client, provider):
    provider.script.append(Raw([chunk({"content": NASTY}), chunk(finish="stop"), DONE]))
    assert cli("chat", "--url", client.url, "--id", "c", stdin="hi") == SPELT_OUT + "\n"
    assert SPELT_OUT in cli("show", "c")
    printed = cli("show", "c", "--json")
    assert printed.replace("\n", "").isprintable()
    assert json.loads(printed)["messages"][1]["content"] == NASTY
    provider.script.append(Fail(400, "no\x1b[2J"))
    assert cli("chat", "--url", client.url, stdin="hi", fails=True).endswith("400: no\\u001b[2J\n")


def test_chat_sends_each_line_as_a_turn(cli, client, provider):
    assert cli("chat", "--url", client.url + "/v1/", "--id", "ü", stdin="\ufeffhé\r\n\r\ntwo") == "A1\nA2\n"
    assert provider.prompt == [user("hé"), assistant("A1"), user("two")]
    assert client.stored("ü") == ["hé", "A1", "two", "A2"]


def test_chat_does_not_send_garbled_input(cli, client):
    latin_1 = "one\ncaf\udce9\n"
    message = cli("chat", "--url", client.url, "--id", "c", stdin=latin_1, fails=True)
    assert (message[:34], client.stored()) == ("Line 2 of the input is not UTF-8. ", ["one", "A1"])


def test_chat_takes_the_address_and_key_from_the_config(cli, serve, tmp_path, monkeypatch):
    zen = serve(auth=KEYS).with_key("zen-key")
    port = int(zen.url.rpartition(":")[2])
    write_config(tmp_path / "mine.yaml", {"server": {"port": port}, "auth": KEYS})
    chat = "chat", "--config", "mine.yaml", "--id", "c"
    assert "acme, zen" in cli(*chat, fails=True)
    assert "401" in cli(*chat, "--key", "wrong", fails=True)
    cli(*chat, "--tenant", "zen", stdin="one")
    monkeypatch.setenv("BACKSCROLL_API_KEY", "zen-key")
    cli("chat", "--url", zen.url, "--id", "c", "--model", "summarizer", stdin="two")
    assert zen.stored() == ["one", "A1", "two", "S1"]


def test_chat_reports_failures(cli, client, provider):
    assert "backscroll serve" in cli("chat", "--url", f"127.0.0.1:{free_port()}", fails=True)
    assert "--url" in cli("chat", "--url", "ftp://127.0.0.1", fails=True)
    provider.script.append(Raw([chunk({"content": "half"}), 0.05, DROP]))
    cli("chat", "--url", client.url, "--id", "c", stdin="one\ntwo", fails=True)
    assert brief(client.messages()) == ["one", "half"]


def test_chat_on_a_terminal_outlives_a_stopped_reply(client, provider, tmp_path):
    provider.script.append(Raw([chunk({"content": "half"}), HANG]))
    ours, theirs = pty.openpty()
    screen = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with start("chat", "--url", client.url, "--id", "c", cwd=tmp_path, **screen) as process:

        def expect(text):
            shown = b""
            while text not in shown:
                shown += os.read(ours, 1)

        expect(b"> ")
        os.write(ours, b"one\n")
        expect(b"half")
        process.send_signal(signal.SIGINT)
        expect(b"> ")
        eventually(client.stored)
        os.write(ours, b"two\n")
        expect(b"> ")
        os.write(ours, b"\x04")
        assert process.wait() == 0
    os.close(ours)
    os.close(theirs)
    assert client.stored() == ["one", "half", "two", "A2"]


def test_a_closed_pipe_ends_quietly(tmp_path):
    with start("export", cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_ctrl_c_ends_a_blocked_import_quietly(tmp_path):
    with start("import", "-", cwd=tmp_path, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        eventually((tmp_path / "backscroll.db").exists)
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", -signal.SIGINT)


def test_import_reads_standard_input_and_shows_progress_only_on_a_terminal(cli, tmp_path):
    def load(id, stderr):
        with start("import", "-", "--id", id, cwd=tmp_path, stdin=subprocess.PIPE, stderr=stderr) as process:
            return process.communicate(json.dumps([user("piped")]).encode())[1]

    assert load("quiet", subprocess.PIPE) == b""
    assert "piped" in cli("show", "quiet")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    load("shown", theirs)
    os.close(theirs)
    shown = os.read(ours, 4096)
    assert all(stage in shown for stage in (b"reading", b"comparing", b"writing"))
    os.close(ours)
