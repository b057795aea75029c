"""Each of a client's APIs to each provider's format, beside the LiteLLM proxy on the same way."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from .formats import Json
from .lab import MODEL, Lab
from .measure import CONNECTIONS, REPLIES, cpu_per_turn, crowd
from .peer import CLAUDE, STATELESS, start_peer
from .report import Table, at_least, ms, times

APIS = {"Chat": "chat/completions", "Responses": "responses", "Messages": "messages"}
MODELS = {
    "Anthropic": CLAUDE,
    "Azure": "azure/gpt-4o-mini",
    "DeepSeek": "deepseek/deepseek-chat",
    "Gemini": "gemini/gemini-2.5-flash",
    "OpenAI": MODEL,
    "OpenRouter": "openrouter/openai/gpt-4o-mini",
    "vLLM": "hosted_vllm/qwen",
}


class Way(NamedTuple):
    api: str
    provider: str
    target: float | None = None  # Times less CPU.
    is_in_quick_run: bool = False


WAYS = [
    Way("Chat", "Anthropic", 12, is_in_quick_run=True),
    Way("Chat", "OpenAI", 12),
    Way("Chat", "DeepSeek", 12, is_in_quick_run=True),
    Way("Chat", "OpenRouter", 12),
    Way("Chat", "vLLM", 12),
    Way("Chat", "Azure", 12),
    Way("Chat", "Gemini", 6, is_in_quick_run=True),
    Way("Responses", "Anthropic"),
    Way("Responses", "Azure"),
    Way("Responses", "DeepSeek"),
    Way("Responses", "Gemini"),
    Way("Messages", "Anthropic", 12, is_in_quick_run=True),
    Way("Messages", "OpenAI", 6),
    Way("Messages", "vLLM", 6),
    Way("Messages", "Gemini"),
]


async def run(lab: Lab) -> AsyncIterator[Table]:
    provider = await lab.provider()
    routes = {name: provider.upstream(model) for name, model in MODELS.items()}
    peer, ours = await start_peer(lab, routes), await lab.backscroll(routes)
    connections = lab.size(CONNECTIONS, 4)
    table = Table(
        "Each way to a provider, with memory, against the LiteLLM proxy, without",
        ["CPU per turn", "Backscroll", "LiteLLM proxy", "Times less"],
        f"CPU is the server's own, at {connections} connections. A stream is 100 chunks, 5 ms apart.",
    )
    for way in lab.size(WAYS, [way for way in WAYS if way.is_in_quick_run]):
        for kind, stream in REPLIES.items():
            chat: Json = {"model": way.provider, "api": APIS[way.api], "stream": stream, "size": connections}

            crowds = {"ours": await crowd(ours, **chat), "peer": await crowd(peer, **chat, **STATELESS)}
            cpu = await cpu_per_turn(lab, crowds)
            ratio = times(cpu["peer"] / cpu["ours"])
            verdict = at_least(ratio, way.target) if way.target else ratio
            table.add(f"{way.api} to {way.provider}, {kind}", ms(cpu["ours"]), ms(cpu["peer"]), verdict)
    yield table
