"""The model gets what the client sent, and the transcript holds each question and answer once."""

import pytest

from tests.harness import eventually
from tests.provider import Fail, assistant, brief, calls, check_prompt, result, system, user

TIGHT = {"policy": "window", "turns": 1}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


class Resending:
    """A client that keeps its own history. `dress` turns that and the next question into a request."""

    def __init__(self, client, provider, dress=lambda history, question: [*history, question]):
        self.history = []
        self._client = client
        self._provider = provider
        self._dress = dress

    def ask(self, text, expect_as_sent=True):
        self.sent = self._dress(self.history, user(text))
        answer = self._client.say(*self.sent)
        if expect_as_sent:
            assert self._provider.prompt == self.sent
        self.history += [user(text), assistant(answer)]

    def chat(self, turns, **options):
        for n in range(len(self.history) // 2 + 1, len(self.history) // 2 + 1 + turns):
            self.ask(f"U{n}", **options)


def plain(turns):
    return [text for n in range(1, turns + 1) for text in (f"U{n}", f"A{n}")]


def test_a_clock_in_the_first_message_leaves_the_summary_valid(serve, provider):
    client = serve({"policy": "summary", "turns": 4, "summarizer": "summarizer"})

    def dress(history, question):
        first, *rest = [*history, question]
        return [user(f"{first['content']} at 12:{len(history):02}"), *rest]

    chat = Resending(client, provider, dress)
    for n in range(1, 21):
        chat.chat(1, expect_as_sent=False)
        if n > 4:
            eventually(lambda n=n: (client.context()["summary"] or {}).get("through_turn", 0) >= n - 4)
    assert "<summary>" in provider.prompt[0]["content"]
    assert len(provider.summary_requests) <= 6
    assert (client.stored()[1:], len(client.superseded())) == (plain(20)[1:], 2)


@pytest.mark.parametrize("resends", [True, False])
def test_a_changing_pair_in_front_is_always_the_latest(client, provider, resends):
    def dress(history, question):
        return [user(f"Basket: {len(history)}"), assistant("OK"), *history[: 99 * resends], question]

    Resending(client, provider, dress).chat(5, expect_as_sent=resends)
    assert brief(provider.prompt) == ["Basket: 8", "OK", *plain(5)[:-1]]
    assert client.stored()[2:] == plain(5)


def test_compaction_is_believed_and_the_transcript_keeps_the_replaced_turns(serve, provider):
    client = serve({"policy": "token_budget", "recall": {"max_tokens": 300}})
    chat = Resending(client, provider)
    chat.ask("The boiler's serial is KX-2041.")
    chat.chat(7)
    chat.history = [user("Recap: we talked."), *chat.history[-4:]]
    for question in "next", "and next", "and then":
        chat.ask(question)
    assert len(client.stored()) == 22
    chat.ask("What is the boiler's serial?", expect_as_sent=False)
    assert "KX-2041" in provider.prompt[-3]["content"]
    assert provider.prompt[:-3] == chat.sent[:-1]


@pytest.mark.parametrize("front", [["task", "Recap: all well"], ["Recap: all well"]])
def test_compaction_inside_a_tool_loop(client, provider, front):
    provider.respond = lambda body: calls(f"c{len(provider.requests)}")
    messages = [user("task")]
    for n in range(1, 12):
        if n == 9:
            messages = [*map(user, front), *messages[-4:]]
        client.say(*messages)
        assert provider.prompt == messages
        messages += [calls(f"c{n}"), result(f"c{n}")]
    assert (client.stored()[0], len(client.stored()), client.superseded()) == ("task", 22, [])


@pytest.mark.parametrize("turns", [1, 2, 4])
def test_a_compaction_that_keeps_only_the_questions(client, provider, turns):
    rules = user("# Project rules: use tabs")
    chat = Resending(client, provider, lambda history, question: [rules, *history, question])
    chat.chat(turns)
    chat.history = [*chat.history[::2], user("Another model wrote this summary.")]
    chat.ask(f"U{turns + 1}")
    chat.ask(f"U{turns + 2}")
    assert client.stored() == [rules["content"], *plain(turns + 2)]


def test_a_known_program_may_compact_at_any_time(serve, provider):
    client = serve(clients=["codex"])
    sent = [user("U1")]
    for n in range(3):
        answer = client.say(
            *sent, id=None, headers={"thread-id": "c"}, extra_body={"client_metadata": {"a": "b"}}
        )
        assert (provider.prompt, provider.requests[-1]["client_metadata"]) == (sent, {"a": "b"})
        sent = [user("What did we do so far?"), assistant(f"Summary {n}, after {answer}"), user("Continue")]
    assert client.stored() == ["U1", "A1", "Continue", "A2", "Continue", "A3"]


@pytest.mark.parametrize("policy", [None, TIGHT], ids=["default", "tight"])
def test_a_system_message_is_kept_wherever_it_stands(serve, provider, policy):
    client = serve(policy)

    def dress(history, question):
        return [*history[:-4], system("It is raining"), *history[-4:], question]

    Resending(client, provider, dress).chat(6, expect_as_sent=not policy)
    assert brief(provider.prompt).count("It is raining") == 1
    assert client.stored() == plain(6)


@pytest.mark.parametrize("depth", [0, 2, 4])
@pytest.mark.parametrize("note", [[user("[Keep it short]")], [user("Context: docs"), assistant("Noted")]])
def test_a_note_that_moves_with_the_end_is_not_history(client, provider, note, depth):
    def dress(history, question):
        position = max(0, len(history) - depth)
        return [*history[:position], *note, *history[position:], question]

    Resending(client, provider, dress).chat(7)
    assert client.stored() == plain(7)


def test_context_that_comes_with_every_question_is_given_once(client, provider):
    for n in range(1, 4):
        client.say("The whole manual, at length.", f"U{n}")
    assert brief(provider.prompt) == ["U1", "A1", "U2", "A2", "The whole manual, at length.", "U3"]
    client.say("U4")
    assert "The whole manual, at length." in brief(provider.prompt)


@pytest.mark.parametrize("resent", ["Sure:A{}", "A{}"])
def test_a_prefill_and_its_reply_are_one_message(client, provider, resent):
    history = []
    for n in range(1, 4):
        sent = [*history, user(f"U{n}"), assistant("Sure:")]
        client.say(*sent)
        assert provider.prompt == sent
        history += [user(f"U{n}"), assistant(resent.format(n))]
    client.say("U4")
    assert brief(provider.prompt) == ["U1", "Sure:A1", "U2", "Sure:A2", "U3", "Sure:A3", "U4"]


def test_continuing_a_reply(client, provider):
    client.say("U1")
    client.say("U1", assistant("A1", prefix=True))
    assert provider.prompt == [user("U1"), assistant("A1", prefix=True)]
    client.say("U1", assistant("A1A2"), "go on")
    client.say("U1", assistant("A1A2A3"), "U2")
    assert brief(provider.prompt) == ["U1", "A1A2A3", "U2"]
    assert client.stored() == ["U1", "A1A2A3", "U2", "A4"]


@pytest.mark.parametrize("window", [99, 4])
def test_a_title_request_does_not_become_the_system_prompt(client, provider, window):
    chat = Resending(client, provider, lambda history, question: [*history[-window:], question])
    chat.chat(3)
    client.say(system("Write a title."), "The chat so far")
    chat.ask("U4", expect_as_sent=False)
    client.say("U5")
    assert "Write a title." not in str(provider.requests[-2:])
    assert "The chat so far" not in client.stored()


def test_a_result_that_comes_after_a_sub_agents_turn_finds_its_call(client, provider):
    provider.script.append(calls("c1"))
    client.say("U1")
    client.say("subtask")
    client.say(result("c1"))
    assert brief(provider.prompt) == ["subtask", "A2", "U1", "call:c1", "result:c1"]
    client.say("U2")
    assert brief(provider.prompt) == ["subtask", "A2", "U1", "call:c1", "result:c1", "A3", "U2"]


@pytest.mark.parametrize("kept", [0, 1, 2])
def test_swipes_at_the_first_question(client, provider, kept):
    for _ in range(3):
        client.say("Hello")
    client.say("Hello", assistant(f"A{kept + 1}"), "U2")
    assert brief(provider.prompt) == ["Hello", f"A{kept + 1}", "U2"]
    assert client.stored() == ["Hello", f"A{kept + 1}", "U2", "A4"]


def test_a_password_edited_out_of_the_first_question(client, provider):
    chat = Resending(client, provider)
    chat.ask("My password is hunter2. Why can I not log in?")
    chat.ask("U2")
    chat.history = []
    chat.ask("Why can I not log in?", expect_as_sent=False)
    chat.ask("U2")
    client.say("U3")
    assert "hunter2" not in str(provider.prompt) + str(client.stored())


def test_like_questions_from_a_client_that_resends_only_its_tool_loop_all_stay(client, provider):
    client.say("What is the weather in Paris?")
    provider.script.append(calls("c1"))
    client.say("What is the weather in Rome?")
    client.say("What is the weather in Rome?", calls("c1"), result("c1"))
    assert (len(client.stored()), client.superseded()) == (6, [])


def test_a_think_block_is_reasoning(client, provider):
    provider.script.extend(["<think>hm</think>\nHi", "<think>only this</think>"])
    client.say("U1")
    client.say("U2")
    client.say("U2")
    assert brief(provider.prompt) == ["U1", "Hi", "U2"]
    client.say("U1", assistant("<think>hm</think>\nHi"), "U2", assistant("A3"), "U3")
    assert provider.prompt[1]["content"] == "<think>hm</think>\nHi"


def test_pictures_and_sound_in_replies(client, provider):
    provider.script.append(assistant("Here.", images=[PICTURE]))
    client.say("Draw a cat")
    provider.script.append(assistant(None, audio={"id": "audio_1", "transcript": "Done.", "data": "AA"}))
    client.say("make it darker")
    assert provider.prompt[1]["images"] == [PICTURE]
    spoken = {"role": "assistant", "audio": {"id": "audio_1"}}
    client.say("make it darker", spoken, "thanks")
    assert provider.prompt[2:] == [user("make it darker"), spoken, user("thanks")]
    assert len(client.stored()) == 6


@pytest.mark.parametrize("resends", [True, False])
def test_an_agent_that_sends_screenshots_keeps_its_task(client, provider, resends):
    provider.respond = lambda body: calls(f"c{len(provider.requests)}")
    messages = new = [user("Book a flight")]
    for n in range(1, 15):
        client.say(*(messages if resends else new))
        assert provider.prompt == messages
        new = [result(f"c{n}"), user([PICTURE])]
        messages = [*messages, calls(f"c{n}"), *new]


def test_by_default_nothing_sent_is_cut(client, provider):
    chat = Resending(client, provider)
    for n in range(8):
        chat.ask(f"U{n} " + "word " * 3000)
    client.say("only this")
    assert int(client.headers["x-memory-tokens"]) <= 8000


def test_what_is_sent_is_cut_for_the_context_window_alone(serve, provider):
    client = serve(
        {"policy": "token_budget", "max_tokens": 100, "keep_resent": True}, {"context_window": 2000}
    )
    rules = user("# Project rules: use tabs")
    chat = Resending(client, provider, lambda history, question: [rules, *history, question])
    for n in range(30):
        chat.ask(f"U{n} " + "word " * 100, expect_as_sent=n < 15)
    assert 20 < len(provider.prompt) < 40
    assert provider.prompt == [rules, *chat.sent[1 - len(provider.prompt) :]]


@pytest.mark.parametrize("turns", [5, 80])
def test_what_stands_before_the_first_question_outlives_the_cut(serve, provider, turns):
    client = serve(TIGHT)
    front = [user("example"), assistant("answer"), user("# Project rules: use tabs")]
    chat = Resending(client, provider, lambda history, question: [*front, *history, question])
    chat.chat(turns, expect_as_sent=False)
    assert provider.prompt == [*front, *chat.sent[-3:]]


def test_a_preamble_may_take_only_half_the_window_from_the_question(serve, provider):
    client = serve(route={"context_window": 1000})
    examples = [message for n in range(4) for message in (user(f"{n} " + "word " * 200), assistant("a"))]
    client.say(*examples, "question " * 400)
    assert provider.prompt[:-1] == examples[-4:]


def test_calls_that_the_client_writes_out_as_text_get_no_invented_results(client, provider):
    provider.respond = lambda body: calls(f"c{len(provider.requests)}")
    messages = [user("New task: find the code")]
    for n in range(4):
        client.say(*messages)
        assert provider.prompt == messages
        messages += [assistant(f"Calling tools: [c{n}]"), user(f"Observation: {n}")]


def test_the_clients_own_fields_pass(client, provider):
    client.say("U1")
    block = {"type": "hologram", "hologram": {"id": 1}, "cache_control": {"type": "ephemeral"}}
    sent = [user("U1") | {"name": "ada", "x": 1}, assistant("A1", y=[2]), user([block])]
    client.say(*sent)
    assert provider.prompt == sent


def test_what_a_strict_provider_refuses_of_the_clients_is_repaired(client, provider):
    def strict(body):
        try:
            check_prompt(body["messages"])
        except (AssertionError, ValueError):
            return Fail(400, "malformed")
        return "fine"

    provider.respond = strict
    sent = [
        assistant("Welcome!"),
        user("U1"),
        calls("c1", arguments="{"),
        result("c1"),
        assistant(""),
        user("U2"),
    ]
    assert client.say(*sent) == "fine"
    assert client.say(*sent, assistant("fine"), "U3") == "fine"
    assert len(provider.requests) == 3


def test_an_old_message_that_is_reworded_is_amended_in_place(serve, provider):
    client, other = serve(), serve()
    chat = Resending(client, provider)
    chat.chat(40)
    chat.history[2] = user("U2, put better")
    chat.chat(1)
    other.say("U42")
    assert brief(provider.prompt)[:4] == ["U1", "A1", "U2, put better", "A2"]
    assert (other.stored()[2], other.superseded()) == ("U2, put better", ["U2"])
    client.http.post("/v1/conversations/c/rewind", json={"turns": 5})
    assert other.stored()[2] == "U2, put better"
