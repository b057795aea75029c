"""What a request held is freed when it ends. A full collection may be many minutes away."""

import gc

import pytest

from middleware.turn import TurnRequest
from tests.loopback import eventually
from tests.provider import DROP, Fail, Raw, Slow, chunk, user

FAILURES = {
    "none": [],
    "a fallback answers": [Fail(500)],
    "all fail": [Fail(500), Fail(503)],
    "all are silent": [Slow(0.5), Slow(0.5)],
    "a shorter prompt is accepted": [Fail(400, "too many", code="context_length_exceeded")] * 2,
    "the reply breaks off": [Raw([chunk({"content": "A"}), 0.02, DROP])],
}


@pytest.fixture
def no_collections():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collections")
@pytest.mark.parametrize("stream", [False, True])
def test_a_failure_does_not_keep_its_request_in_memory(serve, provider, stream):
    client = serve(route={"fallbacks": ["spare"], "timeout": 0.2}, routes={"spare": {"timeout": 0.2}})
    client.say("word " * 2000)
    for name, script in FAILURES.items():
        provider.script.extend(script)
        body = {"model": "main", "messages": [user(name)], "stream": stream}
        client.http.post("/v1/chat/completions", json=body, headers={"X-Conversation-Id": "c"})
        assert user(name) in provider.prompt
        provider.script.clear()
        client.say("U")  # A connection remembers its latest request.
        eventually(lambda body=body: body not in bodies_in_memory())


def bodies_in_memory():
    return [each.body for each in gc.get_objects() if type(each) is TurnRequest]
