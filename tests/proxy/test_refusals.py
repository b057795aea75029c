"""History that we add never blocks a conversation, and a refusal for another cause never shrinks it."""

import time

import openai
import pytest
from starlette.responses import JSONResponse

from middleware.messages.tokens import count
from tests.provider import Fail, Raw, Slow, response_event, result, user
from tests.provider import calls as tool_calls

LIMIT = 3000
TOO_LONG = {
    "token limit": Fail(400, "Invalid request: Your request exceeded model token limit: 262144"),
    "negative output": Fail(400, "max_tokens must be at least 1, got -497."),
    "model length": Fail(400, "The decoder prompt (length 5000) is longer than the maximum model length"),
    "inputs": Fail(422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096"),
    "per minute": Fail(413, "Request too large on tokens per minute (TPM): Limit 6000, Requested 9000"),
    "names a field": Fail(400, "Too much: the messages and tools take more than we can stop for."),
    "payment": Fail(402, "Prompt tokens limit exceeded: 4500 > 2000"),
    "with commas": Fail(429, "Request too large (TPM): Limit 3,000, Requested 4,500"),
    "bytes": Fail(413, "Request Entity Too Large"),
    "unheard of": Fail(400, "Zu viele Zeichen."),
    "nested": JSONResponse(
        {
            "error": {
                "message": "Provider returned error",
                "code": 400,
                "metadata": {"raw": "prompt is too long"},
            }
        },
        400,
    ),
}


def filler(n):
    return f"U{n} " + "word " * 400


def size(body):
    return count(str(body.get("messages") or body["input"]))


@pytest.mark.parametrize("refusal", TOO_LONG.values(), ids=TOO_LONG)
def test_any_way_of_saying_too_long(client, provider, refusal):
    provider.respond = lambda body: refusal if size(body) > LIMIT else "A"
    for n in range(25):
        assert client.say(filler(n), max_tokens=100, stop="x") == "A"
    assert int(client.headers["x-memory-turns"]) >= 3
    assert len(provider.requests) <= 29


def test_an_error_event_after_the_response_was_announced(client, provider):
    announced = provider.response_for([]) | {"status": "in_progress"}
    error = response_event("error", code="context_length_exceeded", message="Your input exceeds the window.")
    refusal = Raw([response_event("response.created", response=announced), 0.01, error])
    provider.respond = lambda body: refusal if size(body) > LIMIT else "A"
    for n in range(12):
        events = client.sdk.responses.create(model="main", input=filler(n), conversation="c", stream=True)
        kinds = [event.type for event in events]
        assert (kinds.count("response.created"), kinds[-1]) == (1, "response.completed")


def test_old_pictures_that_make_the_body_too_large(client, provider):
    picture = [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 25_000}}]
    provider.respond = lambda body: Fail(413, "Payload Too Large") if len(str(body)) > 150_000 else "A"
    assert [client.say(user(picture)) for _ in range(5)] == ["A"] * 5


def test_a_tool_loop_that_we_hold_gives_way_too(client, provider):
    def answer(body):
        return Fail(400, "Nope.") if size(body) > LIMIT else tool_calls(f"c{len(provider.requests)}")

    provider.respond = answer
    client.say("task")
    for n in range(12):
        client.say(result(f"c{len(provider.requests)}", filler(n)))
        assert provider.prompt[-1]["content"] == filler(n)


@pytest.mark.parametrize(
    ("refusal", "most_attempts"),
    [
        (
            Fail(429, "Rate limit reached on tokens per minute (TPM): Limit 6000, Used 5000, Requested 4000"),
            1,
        ),
        (Fail(413, "Rate limit reached: Limit 6000, Requested 4000"), 1),
        (Fail(400, "Invalid value for 'temperature'."), 1),
        (Fail(400, "Your credit balance is too low."), 5),
    ],
)
def test_other_refusals_reach_the_client_and_shrink_nothing(client, provider, refusal, most_attempts):
    for n in range(8):
        client.say(filler(n))
    provider.respond = lambda body: refusal
    for _ in range(3):
        with pytest.raises(openai.APIStatusError) as caught:
            client.say("U", temperature=9)
        assert caught.value.body["message"] == refusal.message
    assert len(provider.requests) <= 8 + 3 * most_attempts
    provider.respond = None
    client.say("U")
    assert client.headers["x-memory-turns"] == "8"


@pytest.mark.parametrize("status", [429, 500])
def test_a_conversation_that_has_long_had_only_failures_is_tried_with_less(
    client, provider, monkeypatch, status
):
    for n in range(8):
        client.say(filler(n))
    provider.respond = lambda body: Fail(status) if size(body) > 2000 else "A"
    with pytest.raises(openai.APIStatusError):
        client.say("U")
    monkeypatch.setattr("middleware.turn.lessons._STUCK_SECONDS", 0)
    assert client.say("U") == "A"


def test_a_filter_that_refuses_the_newest_stored_turn(client, provider):
    client.say("forbidden " * 100)
    provider.respond = lambda body: Fail(400, "Filtered.") if "forbidden" in str(body) else "A"
    assert client.say("U") == "A"


def test_one_passing_refusal_teaches_nothing(client, provider):
    for n in range(8):
        client.say(filler(n))
    provider.script.append(Fail(400, "Hiccup."))
    client.say("U")
    client.say("U")
    assert client.headers["x-memory-turns"] == "9"


def test_the_smaller_of_the_configured_and_the_stated_window_holds(serve, provider):
    client = serve(route={"context_window": 2000})
    for n in range(6):
        client.say(filler(n))
    provider.script.append(Fail(400, "This model's maximum context length is 128000 tokens."))
    for n in range(6):
        client.say(filler(n))
        assert size(provider.requests[-1]) <= 2000


def test_an_expired_link_is_left_out_for_the_model_that_refused_it(serve, provider):
    client = serve(route={"fallbacks": ["spare"]}, routes={"spare": {}})
    client.say(user([{"type": "image_url", "image_url": {"url": "http://127.0.0.1/a.png"}}]))

    def answer(body):
        if body["model"] == "spare":
            return Fail(503)
        return Fail(400, "Error while downloading the image") if "a.png" in str(body) else "fine"

    provider.respond = answer
    assert (client.say("U2"), client.say("U3")) == ("fine", "fine")
    assert len(provider.requests) == 5


def test_an_sdk_that_times_out_as_the_reply_is_stored_counts_once(client, provider):
    headers = {"x-stainless-read-timeout": "0.2"}
    provider.script.append(Slow(0.2))
    client.say("yes", headers=headers | {"x-stainless-retry-count": "0"})
    client.say("yes", headers=headers | {"x-stainless-retry-count": "1"})
    assert client.stored() == ["yes", "A2"]
    client.say("yes", headers=headers | {"x-stainless-retry-count": "1"})  # Its first attempt met a 429.
    assert client.stored() == ["yes", "A2", "yes", "A3"]


def test_real_time_outs_around_the_moment_of_storing_double_nothing(client, provider, monkeypatch):
    monkeypatch.setattr("openai._base_client.BaseClient._calculate_retry_timeout", lambda *_, **__: 0)
    client.sdk = client.sdk.with_options(max_retries=2, timeout=0.15)
    client.say("warm", id=None, timeout=10)
    for n in range(20):
        provider.script.append(Slow(0.135 + n / 1000))
        client.say(f"U{n}")
    time.sleep(0.1)
    assert client.stored()[::2] == [f"U{n}" for n in range(20)]
