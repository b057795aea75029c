"""Chunks that go from socket to socket, without waking their request."""

import itertools

import openai
import pytest

from proxy.server.line import SocketLine
from tests.provider import DONE, DROP, Raw, brief, chunk

WORDS = [f"w{number} " for number in range(20)]

ASK = {
    "chat": lambda client: client.say("U", stream=True),
    "responses": lambda client: client.respond("U", stream=True).output_text,
    "messages": lambda client: client.ask("U", stream=True)["content"][0]["text"],
}


@pytest.fixture
def client(serve, provider):
    paced = [part for word in WORDS for part in (chunk({"content": word}), 0.01)]
    provider.script.append(Raw([*paced, chunk(finish="stop"), DONE]))
    return serve(route={"chat_only": True})


@pytest.mark.parametrize("api", ASK)
@pytest.mark.parametrize("is_free", [[True], [True, False, False], [False]], ids=["free", "at times", "full"])
def test_a_reply_is_whole_however_much_of_it_the_line_takes(client, monkeypatch, api, is_free):
    write_now, states, written = SocketLine.write_now, itertools.cycle(is_free), []

    def write_if_free(line, events):
        written.append(next(states) and write_now(line, events))
        return written[-1]

    monkeypatch.setattr(SocketLine, "write_now", write_if_free)
    assert ASK[api](client) == "".join(WORDS)
    assert brief(client.messages()) == ["U", "".join(WORDS)]
    assert set(written) == set(is_free)


@pytest.mark.parametrize("api", ASK)
def test_a_connection_that_breaks_after_the_last_event_is_no_failure(client, provider, api):
    provider.script[0] = Raw([chunk({"content": "A"}), chunk(finish="stop"), DONE, 0.05, DROP])
    assert ASK[api](client) == "A"
    assert brief(client.messages()) == ["U", "A"]


def test_a_client_that_has_already_left_costs_no_call(client, provider, monkeypatch):
    watch = SocketLine.watch

    def lose_and_watch(line, on_lost):
        line._transport.abort()
        line.note_loss()
        return watch(line, on_lost)

    with monkeypatch.context() as patch:
        patch.setattr(SocketLine, "watch", lose_and_watch)
        with pytest.raises(openai.APIConnectionError):
            client.say("lost")
    ASK["chat"](client)
    assert [brief(body["messages"]) for body in provider.requests] == [["U"]]
