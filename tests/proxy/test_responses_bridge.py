"""What a Responses request on a `chat_only` route gets beyond what litellm would give it."""

import pytest

from tests.provider import DROP, HANG, Raw, calls, chunk
from tests.responses import WEATHER, check_events, events_in


@pytest.mark.parametrize("stream", [False, True])
def test_signatures_that_items_cannot_hold_go_back_too(serve, provider, stream):
    client = serve(route={"chat_only": True})
    reply = calls("call_1", reasoning_details=[{"type": "reasoning.encrypted", "data": "U0lH"}])
    reply["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "U0lH"}}
    provider.script.append(reply)
    client.respond("U", tools=[WEATHER], stream=stream)
    client.respond(
        [{"type": "function_call_output", "call_id": "call_1", "output": "sunny"}], tools=[WEATHER]
    )
    assert provider.prompt[1] == reply


@pytest.mark.parametrize("ending", [[DROP], [], [b'data: {"error": {"message": "Bad: provider-key"}}\n\n']])
def test_a_stream_that_breaks_ends_as_failed(serve, provider, ending):
    client = serve(route={"chat_only": True})
    provider.script.append(Raw([chunk({"content": "Once"}), 0.05, *ending]))
    body = {"model": "main", "input": "U", "conversation": "c", "stream": True}
    text = client.http.post("/v1/responses", json=body).text
    events = events_in(text)
    check_events(events[:-1])
    assert [event["type"] for event in events[-2:]] == ["response.failed", "error"]
    assert events[-1]["sequence_number"] == len(events) - 1
    assert "provider-key" not in text
    assert [(each["content"], each["status"]) for each in client.messages()][1] == ("Once", "interrupted")


def test_a_stream_that_fails_before_its_first_word_falls_back(serve, provider):
    client = serve(route={"chat_only": True, "fallbacks": ["spare"]}, routes={"spare": {"chat_only": True}})
    provider.script.append(Raw([chunk({"role": "assistant"}), b'data: {"error": {"message": "Busy"}}\n\n']))
    assert client.respond("U", stream=True).output_text == "A2"


def test_words_go_out_as_they_arrive(serve, provider):
    provider.script.append(Raw([chunk({"content": "Once"}), HANG]))
    with serve(route={"chat_only": True}).sdk.responses.stream(model="main", input="U") as stream:
        assert next(event.delta for event in stream if event.type == "response.output_text.delta") == "Once"
