"""Erasing one message, through the server."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.claude import text, thought, use
from tests.harness import COMMAND, eventually, write_config
from tests.provider import Fail, Slow, assistant, brief, calls, check_prompt, result, user
from tests.proxy.test_policies import summarised
from tests.proxy.test_recall_embeddings import FACT, MEMORY, MESSAGES, load, model, recalls, vectors
from tests.servers import on
from tests.stores.helpers import on_disk

__all__ = ["model", "vectors"]  # Fixtures.

WORD = "zyzzyva"
SECRET = f"my password is {WORD}"
SUMMARY = {"policy": "summary", "turns": 2, "summarizer": "summarizer", "recall": {"max_tokens": 200}}
REPLICATED = on("sqlite", "redis")


def id_of(client, words, **query):
    return next(row["id"] for row in client.messages(**query) if words in str(row["content"]))


def erase(client, item_id):
    return client.sdk.conversations.items.delete(item_id, conversation_id="c")


def repeat_the_secret(body):
    return f"They said {WORD}." if WORD in str(body) else "Nothing much."


def held_by(target, folder):
    """What the store's files, rows or keys hold, read without Backscroll."""
    if target.name in ("sqlite", "file"):
        return on_disk(folder).decode(errors="replace")
    if target.name == "redis":
        dump = "local all = {} for _, key in ipairs(redis.call('KEYS', '*')) do "
        dump += (
            "local read = ({hash = {'HGETALL', key}, list = {'LRANGE', key, 0, -1}, string = {'GET', key}})"
        )
        dump += "[redis.call('TYPE', key).ok] if read then all[#all + 1] = redis.call(unpack(read)) end end "
        return str(target.server.cli("-n", target.database, "EVAL", dump + "return all", 0))
    body = "encode(body, 'escape')" if target.name == "postgresql" else "body"
    return str(target.server.sql(f"SELECT {body} FROM backscroll_records", target.database))


@on("file", "sqlite", "redis", "postgresql", "mysql")
def test_its_text_is_nowhere_afterwards(replicas, provider, store_target, tmp_path):
    one, other = replicas(SUMMARY)
    provider.summarize = repeat_the_secret
    one.say("U1")
    one.say("U1", assistant("A1"), SECRET)
    one.say("U1", assistant("A1"), SECRET)  # A regenerate.
    for n in range(3, 8):
        (one if n % 2 else other).say(f"U{n}")
    summarised(one, 3)
    for client in one, other:
        context = client.context(q="what is my password")
        assert WORD in context["summary"]["text"]
        assert WORD in context["recalled_text"]
    assert WORD in held_by(store_target, tmp_path)

    assert erase(other, id_of(one, WORD)).id == "c"
    stored = held_by(store_target, tmp_path)
    assert WORD not in stored
    assert "U7" in stored
    seen = len(provider.requests), len(provider.summary_requests)
    for client in one, other:
        assert WORD not in str([client.context(q="what is my password"), client.messages(all="true")])
        assert client.get("conversations", q=WORD)["data"] == []
        client.say("what is my password")
        check_prompt(provider.prompt)
    summarised(one, 5)
    later = provider.requests[seen[0] :], provider.summary_requests[seen[1] :]
    assert WORD not in str(later)
    assert "[Erased]" not in str(later)


def test_it_is_listed_only_on_request(client, provider):
    for question in "U1", SECRET, "U3":
        client.say(question)
    tokens = client.messages()[3]["tokens"]
    item = client.sdk.conversations.items.list("c", order="asc").data[2]
    erase(client, item.id)
    assert client.stored() == ["U1", "A1", "A2", "U3", "A3"]
    assert client.messages()[2]["tokens"] < tokens
    row = client.messages(all="true")[2]
    assert (row["role"], row["content"], row["status"]) == ("user", "[Erased]", "erased")
    assert not any(key.startswith("@") for key in row)
    assert len(client.sdk.conversations.items.list("c").data) == 5
    with pytest.raises(openai.NotFoundError, match="erased"):
        client.sdk.conversations.items.retrieve(item.id, conversation_id="c")
    client.say("U4")
    assert brief(provider.prompt) == ["U1", "A1", "[Erased]", "A2", "U3", "A3", "U4"]


def test_a_program_can_delete_every_item_as_it_pages(client, provider):
    provider.respond = lambda _: assistant("A", reasoning_content="hm")
    for question in "U1", "U2":
        client.respond(question)
    for item in client.sdk.conversations.items.list("c", limit=2):
        erase(client, item.id)
    assert client.stored() == []


def test_unknown_ids_and_other_users_get_a_404_and_change_nothing(client):
    client.as_user("ada").say(SECRET)
    before = client.messages(all="true")
    known = before[0]["id"]
    for unknown in "nope", "msg_x_1_0", "msg_x_999_0", f"{known}_former", f"{known}_7":
        with pytest.raises(openai.NotFoundError, match=unknown):
            erase(client, unknown)
    with pytest.raises(openai.NotFoundError):
        erase(client.as_user("bob"), known)
    assert client.http.delete(f"/v1/conversations/other/items/{known}").status_code == 404
    assert client.messages(all="true") == before
    erase(client.as_user("ada"), known)
    assert client.stored() == ["A1"]


def test_responses_still_refer_to_an_erased_reply(client, provider, tmp_path):
    provider.script += [calls("call_1", arguments=json.dumps({"q": WORD}), reasoning_content=SECRET)]
    provider.script += [assistant(SECRET, reasoning_content=SECRET)]
    call = client.respond("U1")
    output = {"type": "function_call_output", "call_id": "call_1", "output": "sunny"}
    answer = client.respond([output], previous_response_id=call.id)
    for response in call, answer:
        erase(client, response.output[0].id)
    assert WORD.encode() not in on_disk(tmp_path)

    client.respond("U2", previous_response_id=answer.id)
    emptied = {"type": "function_call", "call_id": "call_1", "name": "weather", "arguments": "{}"}
    assert emptied in provider.prompt
    assert client.stored() == ["U1", "result:call_1", "U2", "A3"]

    first, second = ([{"type": "item_reference", "id": item.id} for item in r.output] for r in (call, answer))
    client.respond([user("U1"), *first, output, *second, user("U2"), assistant("A3"), user("U3")])
    kinds = [item.get("type", "message") for item in provider.prompt]
    assert kinds == ["message", "function_call", "function_call_output", *["message"] * 4]
    assert not any("id" in item for item in provider.prompt[:4])
    assert (client.stored(), client.superseded()) == (["U1", "result:call_1", "U2", "A3", "U3", "A4"], [])


@pytest.mark.parametrize("position", range(4))
def test_anthropic_accepts_what_is_left_of_a_tool_loop(serve, claude, tmp_path, position):
    client = serve(routes={"claude": claude.route})
    secrets = [WORD if at == position else "oak" for at in range(4)]
    claude.script += [[thought(secrets[1]), use("toolu_1", q=secrets[1])], [thought("so"), text(secrets[3])]]
    client.ask(secrets[0], model="claude")
    client.ask(
        user([{"type": "tool_result", "tool_use_id": "toolu_1", "content": secrets[2]}]), model="claude"
    )
    erase(client, client.messages()[position]["id"])
    assert WORD.encode() not in on_disk(tmp_path)
    client.ask("U2", model="claude")
    assert (len(claude.requests), len(claude.prompt)) == (3, 5)


def test_a_tool_loop_goes_on_without_the_summary_that_it_began_with(serve, provider):
    client = serve(SUMMARY)
    provider.summarize = repeat_the_secret
    for question in SECRET, "U2", "U3":
        client.say(question)
    summarised(client, 1)
    provider.script.append(calls("call_1"))
    client.say("what is my password")
    assert WORD in str(provider.prompt)
    erase(client, id_of(client, WORD))
    client.say(result("call_1"))
    check_prompt(provider.prompt)
    assert WORD not in str(provider.prompt)
    assert brief(provider.prompt[-3:]) == ["what is my password", "call:call_1", "result:call_1"]


@REPLICATED
@pytest.mark.parametrize("kind", ["appends", "resends", "regenerates"])
def test_a_turn_under_way_is_kept_and_does_not_bring_it_back(replicas, provider, kind):
    one, other = replicas()
    one.say("U1")
    one.say(SECRET)
    history = ["U1", assistant("A1"), SECRET, assistant("A2"), "U3"]
    provider.script.append(Slow(0.4))
    with ThreadPoolExecutor() as pool:
        sent = {"appends": history[-1:], "resends": history, "regenerates": history[:3]}[kind]
        reply = pool.submit(one.say, *sent)
        eventually(lambda: len(provider.requests) == 3)
        erase(other, id_of(other, WORD))
        assert reply.result() == "A3"
    assert one.stored() == ["U1", "A1", *([] if kind == "regenerates" else ["A2", "U3"]), "A3"]
    assert WORD not in str(one.messages(all="true"))


@on("sqlite")
@pytest.mark.parametrize("outcome", [f"They said {WORD}.", Fail(400, f"Bad word: {WORD}")])
@pytest.mark.parametrize("is_under_way", [True, False])
def test_a_summary_or_its_failure_does_not_keep_it(replicas, provider, tmp_path, outcome, is_under_way):
    one, other = replicas(SUMMARY)
    provider.summary_script.append(Slow(0.4 if is_under_way else 0, outcome))
    for question in SECRET, "U2", "U3":
        one.say(question)

    def has_ended():
        return provider.summary_requests and one.context()["summary_status"]["state"] != "writing"

    eventually(lambda: provider.summary_requests if is_under_way else has_ended())
    erase(other, id_of(other, WORD))
    eventually(has_ended)
    assert WORD.encode() not in on_disk(tmp_path)
    assert one.context()["summary_status"] == {"state": "due", "error": None}


def test_summaries_from_before_it_stay(serve, provider):
    client = serve(SUMMARY)
    provider.summarize = lambda _: f"S{len(provider.summary_requests)}"
    for question in "U1", "U2", "U3":
        client.say(question)
    summarised(client, 2)
    for question in SECRET, "U5":
        client.say(question)
    summarised(client, 4)
    erase(client, id_of(client, WORD))
    assert client.context()["summary"]["text"] == "S1"


def test_its_vector_goes_and_so_does_the_next_which_began_with_it(serve, model, provider, vectors):
    one, other = (serve(MEMORY, routes=model.routes) for _ in range(2))
    load(one)
    assert recalls(one, provider)
    erase(other, id_of(other, FACT))
    assert vectors() == MESSAGES - 2
    model.texts.clear()
    assert not recalls(one, provider)
    eventually(lambda: vectors() == MESSAGES - 1)
    assert FACT not in str(model.texts)


def test_vectors_that_another_replica_was_making_do_not_stay(serve, model, vectors):
    one, other = (serve(MEMORY, routes=model.routes) for _ in range(2))
    model.delay = 0.4
    one.say(FACT)
    eventually(lambda: model.texts)
    erase(other, id_of(other, FACT))
    time.sleep(0.7)
    assert vectors() == 0


def test_an_export_lacks_it_and_can_be_imported(serve, provider, tmp_path):
    def command(*arguments, config=tmp_path / "config.yaml"):
        line = [*COMMAND, *arguments, "--config", config]
        return subprocess.run(line, capture_output=True, text=True, check=True).stdout

    client = serve(SUMMARY)
    provider.summarize = repeat_the_secret
    client.say(SECRET)
    client.say("U2")
    client.say(f"{SECRET}, I said", assistant("A1"), "U2", assistant("A2"), "U3")
    summarised(client, 1)
    erase(client, id_of(client, WORD))
    exported = command("export")
    assert WORD not in exported
    (tmp_path / "all.jsonl").write_text(exported)
    elsewhere = write_config(tmp_path / "other.yaml", {"store": {"url": "sqlite:///other.db"}})
    command("import", tmp_path / "all.jsonl", config=elsewhere)
    assert command("export", config=elsewhere) == exported
