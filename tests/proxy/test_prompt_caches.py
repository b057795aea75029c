"""Cache marks, judged by a simulation of each provider's documented rule."""

import json
import random

import pytest

from middleware.messages.tokens import count
from tests.claude import blocks_in, text
from tests.provider import calls, result, system, user

RECALL = {"policy": "token_budget", "max_tokens": 8000, "recall": {"max_tokens": 1500}}
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
SMALLEST_CACHED = 1024


def parts_in(body):
    """Each part of a prompt, with its role, in any API."""
    parts = [("system", part) for part in blocks_in(body.get("system") or body.get("instructions") or [])]
    for message in body.get("messages") or body["input"]:
        content = message.get("content") or message.get("output") or []
        parts += [(message.get("role", "tool"), part) for part in blocks_in(content)]
    return parts


def marked_in(body):
    return [part.get("text") for _, part in parts_in(body) if part.keys() & {"cache_control", *BREAKPOINT}]


class Cache:
    """Anthropic writes at each mark, and from each looks back 20 blocks for an earlier write.

    OpenAI adds a breakpoint at the end, writes at the last four, and matches only at a breakpoint.
    """

    def __init__(self, is_claude):
        self._is_claude = is_claude
        self._written = set()

    def serve(self, body):
        """How many of a prompt's tokens come from the cache, and how many precede its recall and question."""
        prefixes, marks, prefix, tokens = [], [], None, 0
        for role, part in parts_in(body):
            prefix, tokens = hash((prefix, role, part["text"])), tokens + count(part["text"])
            if ("cache_control" if self._is_claude else "prompt_cache_breakpoint") in part:
                assert self._is_claude or role != "assistant"
                marks.append(len(prefixes))
            prefixes.append((prefix, tokens))
        if not self._is_claude:
            marks.append(len(prefixes) - 1)
        assert len(marks) <= 4
        reach = 20 if self._is_claude else 1
        looked_at = {each for mark in marks for each in prefixes[max(0, mark + 1 - reach) : mark + 1]}
        cached = max([size for _, size in looked_at & self._written], default=0)
        self._written |= {prefixes[mark] for mark in marks if prefixes[mark][1] >= SMALLEST_CACHED}
        return cached, prefixes[max(0, len(prefixes) - 4)][1]


@pytest.mark.parametrize("api", ["say", "respond", "ask"])
@pytest.mark.parametrize("is_claude", [True, False])
def test_with_recall_most_of_the_history_comes_from_the_cache(serve, provider, claude, api, is_claude):
    fake = claude if is_claude else provider
    client = serve(
        RECALL, {"system": "Be brief."} | (claude.route if is_claude else {"model": "openai/gpt-5.6"})
    )
    chance, cache = random.Random(1), Cache(is_claude)
    words = [f"{a}{b}" for a in ("oak", "elm", "fir", "ash", "yew") for b in range(60)]
    served = []
    for _ in range(100):
        fake.script.append(" ".join(chance.choices(words, k=70)))
        getattr(client, api)(" ".join(chance.choices(words, k=12)))
        served.append(cache.serve(fake.requests[-1]))
    cached, history = map(sum, zip(*served[60:], strict=True))
    assert client.http.get("/v1/conversations/c/context", params={"q": "oak1 elm2"}).json()["recalled"]
    assert history / 40 > 6000
    print(f"{cached / history:.0%} of {history // 40} tokens")
    assert cached / history >= 0.7


def test_openai_gets_breakpoints_only_where_it_needs_them_and_the_client_has_none(serve, provider):
    window = {"model": "openai/gpt-5.6", "memory": {"policy": "window", "turns": 9}}
    client = serve(route={"model": "openai/gpt-6-sol"}, routes={"gpt-5.5": {}, "window": window})
    provider.script += ["A1", calls("c1")]
    for messages in [system("S"), "U1"], ["U2"], [result("c1")], ["U3"]:
        client.say(*messages)
    assert marked_in(provider.requests[-1]) == ["S", "U1", "sunny"]
    client.respond("U4")
    assert marked_in(provider.requests[-1]) == ["sunny", "U3"]
    assert provider.prompt[-3]["content"] == [{"type": "input_text", "text": "U3", **BREAKPOINT}]

    client.say(user([text("own", **BREAKPOINT)]))
    assert marked_in(provider.requests[-1]) == ["own"]
    client.say("U6", prompt_cache_options={"mode": "explicit"})
    client.say("U7", model="gpt-5.5")
    client.say("U8", model="window")
    client.say("U1", id="other")
    client.say("U1", {"role": "assistant", "content": "A10"}, "U2", id="other")
    assert "breakpoint" not in json.dumps(provider.requests[-5:])


def test_claude_gets_marks_on_messages_unless_the_client_has_its_own(serve, claude):
    client = serve(route=claude.route)
    client.ask("U1", system="S")
    client.ask("U2")
    assert marked_in(claude.requests[-1]) == ["S", "U2"]
    client.ask("U3", cache_control={"type": "ephemeral"})
    assert marked_in(claude.requests[-1]) == []
