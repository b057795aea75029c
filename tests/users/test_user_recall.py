"""Recall from a user's other conversations, through the server."""

import gc
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from middleware import ConfigError, MemoryMiddleware
from middleware.messages.tokens import count
from middleware.recall import users
from middleware.recall.utterances import Utterance
from middleware.stores.guard import GuardedStore
from tests.claude import outcome, thought, use
from tests.harness import Client, Threaded, eventually
from tests.provider import assistant, brief, calls, check_prompt, result, system, user
from tests.proxy.test_recall_embeddings import Model

RECALL = {"max_tokens": 300, "scope": "user"}
MEMORY = {"policy": "window", "turns": 2, "recall": RECALL}
FACT, QUESTION = "The invoice INV-2041 was paid in Lisbon.", "Where was INV-2041 paid?"
READ_ONLY = {"X-Conversation-Mode": "read-only"}


def chatter(turns, start=0):
    numbers = range(start, start + turns)
    return [message for n in numbers for message in (user(f"topic{n} then"), assistant(f"noted{n}"))]


@pytest.fixture
def ada(serve):
    return serve(MEMORY).as_user("ada")


@pytest.fixture
def pair(serve):
    return serve(MEMORY).as_user("ada"), serve(MEMORY).as_user("ada")


@pytest.fixture
def recalled(provider):
    """What is quoted for a question, which is not stored."""

    def ask(client, question=QUESTION, id="new"):
        client.say(question, id=id, headers=READ_ONLY)
        return next((text for text in brief(provider.prompt) if text.startswith("<excerpts>")), "")

    return ask


@pytest.fixture
def reads(monkeypatch):
    """Counts the store's reads of each conversation."""
    counts = Counter()

    def counting(method):
        def read(self, key, *arguments):
            counts[key.id] += 1
            return method(self, key, *arguments)

        return read

    for name in "tail", "read":
        monkeypatch.setattr(GuardedStore, name, counting(getattr(GuardedStore, name)))
    return counts


def erase_fact(client, id="old"):
    fact = next(message for message in client.messages(id) if message["content"] == FACT)
    client.http.delete(f"/v1/conversations/{id}/items/{fact['id']}").raise_for_status()


def recreate(client):
    client.http.delete("/v1/conversations/old").raise_for_status()
    client.say(*chatter(2), "Something private and unrelated.", id="old")


def rewind(client):
    client.http.post("/v1/conversations/old/rewind").raise_for_status()


def rewind_and_go_on(client):
    rewind(client)
    client.say("Something private and unrelated.", id="old")


def delete(client):
    client.http.delete("/v1/conversations/old").raise_for_status()


def edit(client):
    replace = {"X-Conversation-Mode": "replace"}
    client.say(*chatter(2), "Something private and unrelated.", id="old", headers=replace)


REMOVALS = [erase_fact, recreate, rewind, rewind_and_go_on, delete, edit]


@pytest.mark.parametrize("api", ["say", "respond", "ask"])
def test_a_first_turn_is_given_what_was_said_elsewhere(ada, provider, api):
    ada.say(FACT, id="old")
    getattr(ada, api)(QUESTION, id="new")
    quoted, _, question = provider.prompt
    check_prompt(provider.prompt)
    day = time.strftime("%Y-%m-%d", time.gmtime(ada.messages("old")[0]["created_at"]))
    assert f"\n{day}, in another conversation\nuser: {FACT}\n" in quoted["content"]
    assert QUESTION in str(question)
    assert FACT not in str(ada.messages("new"))


def test_embedded(provider, running, recalled):
    app = MemoryMiddleware(provider, store="memory://", memory=MEMORY)
    client = Client(running(Threaded(app, lifespan="off")))
    client.as_user("ada").say(FACT, id="old")
    assert FACT in recalled(client.as_user("ada"))
    assert not recalled(client.as_user("bob"))


def test_quotations_follow_the_history_and_context_says_where_each_is_from(ada, provider):
    ada.say(*chatter(3), FACT, id="old")
    ada.say(user("I lost INV-2041."), assistant("Oh."), *chatter(3, 10), "fine", id="new")
    context = ada.context("new", q=QUESTION)
    ada.say(system("Be brief."), QUESTION, id="new")
    *start, quoted, _, _ = brief(provider.prompt)
    assert start == ["Be brief.", "topic12 then", "noted12", "fine", "A2"]
    assert quoted == context["recalled_text"]
    assert ", in this conversation\nuser: I lost INV-2041." in quoted
    assert count(quoted) + 11 <= context["recalled_tokens"] <= 300
    origins = [(each["conversation"], each["turn"]) for each in context["recalled_from"]]
    assert {("old", 4), ("new", 1)} <= set(origins)
    assert context["recalled"] == [turn for id, turn in origins if id == "new"]
    assert ada.headers["x-memory-recalled"] == str(len(origins))


def test_without_a_user_or_the_scope_it_is_plain_recall(serve, recalled):
    plain = {"memory": MEMORY | {"recall": {}}}
    client = serve(MEMORY, routes={"plain": plain})
    ada = client.as_user("ada")
    ada.say(FACT, id="owned")
    client.say(FACT, *chatter(3)[1:], "fine", id="unowned")
    ada.say("Hello", id="new")
    assert not recalled(client, id="other")
    assert not recalled(client, id="new")
    assert "From earlier in this conversation" in recalled(client, id="unowned")
    assert ada.context("new", route="plain", q=QUESTION)["recalled_from"] == []


def test_an_unknown_scope_is_refused(provider):
    with pytest.raises(ConfigError, match="scope"):
        MemoryMiddleware(provider, store="memory://", memory=MEMORY | {"recall": {"scope": "tenant"}})


def test_no_one_recalls_what_is_not_theirs_or_no_longer_there(serve, recalled):
    """Ids of users and of conversations collide, and a deleted id passes to another user."""
    settings = {"auth": {"keys": {"a": ["a-key"], "b": ["b-key"]}}}
    roomy = MEMORY | {"recall": RECALL | {"max_tokens": 3000}}
    servers = [serve(roomy, **settings), serve(roomy, **settings)]
    people = [(tenant, name) for tenant in "ab" for name in ("ada", "bob")]
    clients = {(t, name): [each.with_key(f"{t}-key").as_user(name) for each in servers] for t, name in people}
    rng, owners, said = random.Random(0), {}, {}
    for step in range(60):
        tenant, _ = person = rng.choice(people)
        key = tenant, rng.choice(["ada", "bob", "c"])
        client = rng.choice(clients[owners.setdefault(key, person)])
        if key in said and rng.random() < 0.3:
            client.http.delete(f"/v1/conversations/{key[1]}").raise_for_status()
            del owners[key], said[key]
        else:
            client.say(f"parcel <{step}>", id=key[1])
            said.setdefault(key, set()).add(step)
        text = recalled(rng.choice(clients[person]), "Any parcel?")
        theirs = {each for key, steps in said.items() if owners[key] == person for each in steps}
        assert {each for each in range(60) if f"<{each}>" in text} == theirs


@pytest.mark.parametrize("remove", REMOVALS)
def test_what_one_replica_removes_is_gone_from_anothers_next_prompt(pair, recalled, remove):
    one, two = pair
    one.say(*chatter(2), FACT, id="old")
    assert FACT in recalled(two)
    remove(one)
    assert not recalled(two)


def test_every_store_shows_what_is_new_changed_and_gone(replicas, recalled):
    one, two = (client.as_user("ada") for client in replicas(MEMORY))
    one.say(FACT, id="old")
    assert FACT in recalled(two)
    one.say("INV-2041 is for chairs.", id="old")
    erase_fact(one)
    text = recalled(two)
    assert ("chairs" in text, "Lisbon" in text) == (True, False)
    one.http.delete("/v1/users/ada").raise_for_status()
    assert not recalled(two)


def test_a_tool_loop_keeps_its_quotations_on_any_replica_and_stores_none(pair, provider, tmp_path):
    one, two = pair
    one.say(FACT, id="old")
    provider.script += [calls("c1"), "Noted."]
    one.say(QUESTION, id="new")
    before = provider.prompt
    one.say("INV-2041 was paid twice.", id="old")
    two.say(result("c1"), id="new")
    assert FACT in before[0]["content"]
    assert provider.prompt[: len(before)] == before
    delete(one)
    assert not any(b"Lisbon" in path.read_bytes() for path in tmp_path.glob("backscroll.db*"))


@pytest.mark.parametrize("remove", REMOVALS)
def test_a_tool_loop_searches_again_when_what_it_quoted_has_gone(pair, provider, remove):
    one, two = pair
    one.say("INV-2041 is for chairs.", id="kept")
    one.say(*chatter(2), FACT, id="old")
    provider.script.append(calls("c1"))
    two.say(QUESTION, id="new")
    assert FACT in str(provider.prompt)
    remove(one)
    two.say(result("c1"), id="new")
    assert "chairs" in str(provider.prompt)
    assert "Lisbon" not in str(provider.prompt)
    assert "Something private" not in str(provider.prompt)


def test_a_tool_loop_never_cuts_its_quotation_from_a_reworded_message(ada, provider):
    later = [assistant("Good."), *chatter(3), user("fine")]
    ada.say(FACT, *later, id="old")
    provider.script.append(calls("c1"))
    ada.say(QUESTION, id="new")
    reworded = "As I said a while ago, the invoice INV-2041 was paid in Porto."
    ada.say(reworded, *later, assistant("A1"), "more", id="old")
    assert ada.superseded("old") == [FACT]  # It was changed in its place.
    ada.say(result("c1"), id="new")
    assert f"user: {reworded}\n" in provider.prompt[0]["content"]


def test_claude_goes_on_when_a_quotation_is_deleted_under_its_signed_thinking(serve, claude):
    ada = serve(MEMORY, claude.route).as_user("ada")
    claude.script += ["Good.", [thought("hm"), use("t1")], [thought("so"), use("t2")], "Done."]
    ada.ask(FACT, id="old")
    ada.ask(QUESTION, id="new")
    ada.ask([outcome("t1")], id="new")
    assert "Lisbon" in str(claude.requests[-1])
    delete(ada)
    assert ada.ask([outcome("t2")], id="new")["content"][0]["text"] == "Done."
    assert "Lisbon" not in str(claude.requests[-1])


@pytest.mark.parametrize("remove", [delete, erase_fact, lambda client: client.http.delete("/v1/users/ada")])
def test_erasing_leaves_no_text_in_this_process_index(ada, recalled, remove):
    def copies():
        lists = (each for each in gc.get_objects() if type(each) is list and each)
        return sum(FACT in said.text for each in lists if type(each[0]) is Utterance for said in each)

    gc.collect()
    of_other_tests = copies()
    ada.say(FACT, id="old")
    assert FACT in recalled(ada)
    assert copies() > of_other_tests
    remove(ada)
    eventually(lambda: copies() <= of_other_tests)


def test_tool_results_the_note_and_neighbours_across_an_edge_are_left_out(ada, recalled):
    ada.http.put("/v1/users/ada/note", json={"text": "INV-2041 is noted."}).raise_for_status()
    ada.say("Before.", id="before")
    ada.say(FACT, calls("c1"), result("c1", "INV-2041: secret"), id="old")
    ada.say("After.", id="after")
    text = recalled(ada)
    assert FACT in text
    assert not any(word in text for word in ("secret", "is noted", "Before", "After"))


def test_a_branch_is_not_given_a_second_copy_of_what_it_sends(ada, provider):
    ada.say(FACT, id="old")
    ada.say(FACT, assistant("A1"), QUESTION, id="branch")
    assert brief(provider.prompt) == [FACT, "A1", QUESTION]


def test_a_later_correction_follows_the_stale_value_though_its_conversation_is_the_older(ada, recalled):
    ada.say("Hello", id="second")
    ada.say("The delivery with Okafor is on Tuesday.", id="first")
    time.sleep(1)  # Messages are dated to the second.
    ada.say("Okafor moved it to Friday.", id="second")
    ada.say("Thanks", id="first")
    text = recalled(ada, "When is the delivery?")
    assert text.index("Tuesday") < text.index("Friday")


def test_requests_share_one_build_and_then_read_only_what_changes(serve, reads):
    writer = serve().as_user("ada")
    for number in range(8):
        writer.say(*chatter(3), FACT, id=f"old{number}")
    ada = serve(MEMORY).as_user("ada")

    def old_reads():
        counts = {id: times for id, times in reads.items() if id.startswith("old")}
        reads.clear()
        return counts

    reads.clear()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: ada.say(QUESTION, id=f"new{number}"), range(4)))
    assert old_reads() == {f"old{number}": 1 for number in range(8)}
    writer.say("More.", id="old3")
    reads.clear()
    ada.say(QUESTION, id="new0")
    assert old_reads() == {"old3": 1}


def test_only_the_newest_conversations_are_searched(ada, recalled, monkeypatch):
    monkeypatch.setattr(users, "MOST_CONVERSATIONS", 2)
    for number in range(3):
        ada.say(f"parcel p{number}", id=f"c{number}")
    assert [f"p{number}" in recalled(ada, "Any parcel?") for number in range(3)] == [False, True, True]


def test_an_index_stays_within_a_small_cache(serve, recalled, reads):
    ada = serve(MEMORY, server={"history_cache": 300_000}).as_user("ada")
    for number in range(12):
        ada.say(*chatter(100), f"parcel p{number}", id=f"c{number}")
    text = recalled(ada, "Any parcel?")
    assert "p11" in text
    assert "p0" not in text
    reads.clear()
    assert recalled(ada, "Any parcel?") == text
    assert not any(id.startswith("c") and len(id) < 4 for id in reads)


def test_embeddings_find_it_by_meaning_on_any_replica(serve, running, recalled):
    routes = {"embedder": {"api_base": running(Threaded(Model(), lifespan="off")).url}}
    memory = MEMORY | {"recall": RECALL | {"embeddings": "embedder"}}
    one, two = (serve(memory, routes=routes) for _ in range(2))
    one.as_user("ada").say(*chatter(10), "We took in a beagle", id="old")
    eventually(lambda: "beagle" in recalled(two.as_user("ada"), "Which dog is mine?"))
    assert not recalled(two.as_user("bob"), "Which dog is mine?")
