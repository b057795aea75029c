"""Counting and compacting a Responses prompt, in a conversation."""

import openai
import pytest
from starlette.responses import JSONResponse

from tests.provider import user


def test_input_tokens_counts_the_history_and_stores_nothing(client, provider):
    client.respond("U1")
    provider.script.extend([JSONResponse({"object": "response.input_tokens", "input_tokens": 42})] * 3)
    count = client.sdk.responses.input_tokens.count
    for naming in {"extra_headers": {"X-Conversation-Id": "c"}}, {"conversation": "c"}:
        counted = count(model="main", input="U2", **naming)
        assert counted.to_dict() == {"object": "response.input_tokens", "input_tokens": 42}
        assert provider.requests[-1].keys() == {"model", "input"}
        assert len(provider.prompt) == 3
    count(model="main", input="U2")
    assert (provider.paths[-1], provider.prompt) == ("/v1/responses/input_tokens", "U2")
    assert client.stored() == ["U1", "A1"]


@pytest.mark.parametrize("route", [{"model": "echo"}, {"chat_only": True}, {"model": "groq/llama"}], ids=str)
def test_input_tokens_is_our_own_count_where_no_provider_has_one(serve, provider, route):
    client = serve(routes={"counter": route})
    client.respond("a long first question " * 50)
    count = client.sdk.responses.input_tokens.count
    alone = count(model="counter", input="U2").input_tokens
    assert count(model="counter", input="U2", conversation="c").input_tokens > alone + 200
    assert len(provider.requests) == 1


def test_compacting_leaves_a_conversation_whole(client, provider):
    history = []
    for question in "U1", "U2":
        history.append(user(question))
        history += [item.to_dict() for item in client.respond(history).output]
    kept = [user("U1"), user("U2"), {"type": "compaction", "id": "cmp_1", "encrypted_content": "ENC"}]
    provider.script.append(JSONResponse({"object": "response.compaction", "output": kept}))
    compact, headers = client.sdk.responses.compact, {"X-Conversation-Id": "c"}
    compact(model="main", input=history, extra_headers=headers)
    assert provider.prompt == history
    assert client.stored() == ["U1", "A1", "U2", "A2"]

    client.respond([*kept, user("U3")])
    assert kept[-1]["encrypted_content"] in str(provider.prompt)
    assert [text for text in client.stored() if text] == ["U1", "A1", "U2", "A2", "U3", "A4"]
    with pytest.raises(openai.BadRequestError, match="needs an `input`"):
        compact(model="main", extra_headers=headers)
