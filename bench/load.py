"""The server under strain: many streams, heavy neighbours, too many requests, and its limits."""

import asyncio
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack
from random import Random
from typing import Any

import aiohttp
from msgspec.json import decode

from . import text
from .chat import Answer, Chat
from .formats import Json
from .lab import MEMORY_CAP, Failure, Lab, Provider, Server, watched
from .measure import crowd, typical
from .provider import STALL
from .recall import RECALL
from .report import Figure, Table, at_least, at_most, judge, mb, ms

STREAMS = 1000
BIG = 30_000_000
MAX_BODY, MAX_DEPTH, MAX_MESSAGES = 32 << 20, 200, 50_000
MAX_PARTS = 300_000  # Near the limit on values.
TIME_CAP = 30


async def run(lab: Lab) -> AsyncIterator[Table]:
    provider = await lab.provider()
    for measure in streams, neighbours, capacity, limits:
        yield await measure(lab, provider)


async def streams(lab: Lab, provider: Provider) -> Table:
    server = await lab.backscroll({"main": provider.upstream(pace=50)})
    chats = (await crowd(server, size=STREAMS)).chats
    for chat in chats:
        chat.stream = True
    async with watched(server) as rss:
        results = await asyncio.gather(*map(Chat.turn, chats), return_exceptions=True)
    server.stop()
    answers = [result for result in results if isinstance(result, Answer)]
    lengths = [answer.seconds for answer in answers] or [0]
    first_end = min(lengths)
    table = Table(f"{STREAMS:,} streams, each of 20 chunks a second for 5 seconds", ["Measure", "Figure"])
    table.add("Open at once", at_least(Figure(sum(a.first_token < first_end for a in answers)), STREAMS))
    table.add("Failed", at_most(Figure(STREAMS - len(answers)), 0))
    table.add("Peak resident memory", at_most(mb(max(rss)), 300))
    table.add("The slowest took", Figure(max(lengths), "s"))
    return table


async def neighbours(lab: Lab, provider: Provider) -> Table:
    apart = (await lab.provider()).upstream()  # Or the mock's own parsing would delay the small turns.
    server = await lab.backscroll(
        {
            "main": provider.upstream(),
            "heavy": apart,
            "recall": apart | {"memory": RECALL},
            "summary": apart | {"memory": {"policy": "summary", "max_tokens": 4000}},
        }
    )
    table = Table("Small turns beside heavy work", ["Beside", "Which took", "Small turns", "Longest delay"])
    small = await Chat(server).begin()
    usual = typical([await small.turn() for _ in range(200)])

    async def beside(case: str, work: Awaitable[Any]) -> None:
        began, task = time.perf_counter(), asyncio.ensure_future(work)
        waits = [(await small.turn()).seconds]
        while not task.done():
            waits.append((await small.turn()).seconds)
        await task
        took = Figure(time.perf_counter() - began, "s")
        table.add(case, took, Figure(len(waits)), at_most(ms(max(waits) - usual), 100))

    await beside("Nothing", asyncio.sleep(1))
    random = Random(0)
    image = {"url": "data:image/png;base64," + b64encode(random.randbytes(BIG * 3 // 4)).decode()}
    english, chinese = big_text("english", random), big_text("chinese", random)
    parts = [{"type": "input_text", "text": f"No. {number}"} for number in range(MAX_PARTS)]
    cases = [
        ("30 MB of text", "chat/completions", [user(english)]),
        ("A 30 MB image", "chat/completions", [user([{"type": "image_url", "image_url": image}])]),
        ("50,000 messages", "chat/completions", text.history(MAX_MESSAGES // 2, random)[:-1]),
        ("30 MB of Chinese, to Messages", "messages", [user(chinese)]),
        (f"{MAX_PARTS:,} parts, to Responses", "responses", [user(parts)]),
        ("30 MB with an emoji, which Python stores as 120", "responses", [user(english + "🙂")]),
    ]
    for case, api, messages in lab.size(cases, cases[:3]):
        chat = Chat(server, "heavy", api=api, expects=None)
        await beside(case, chat.send(chat.body(messages)))
        await beside(f"{case}: the next turn", chat.turn())
        await beside(f"{case}: listing it", download(server, f"/v1/conversations/{chat.id}/items?limit=100"))
    await beside("A search through all of those", download(server, "/v1/conversations?q=nowhere+found"))

    turns = lab.size(20_000, 2000)
    chat = await Chat(server, "heavy", expects=None).begin(turns)
    chat.model = "recall"
    await beside(f"A cold recall build of {turns:,} turns", chat.turn())
    chat.model = "summary"
    await beside(f"A summary of {turns:,} turns", summarise(chat))
    server.stop()
    return table


def big_text(language: str, random: Random) -> str:
    passage = text.prose(language, 20_000, random)
    return passage * (BIG // len(passage.encode()))


async def download(server: Server, path: str) -> None:
    """Parsing the reply would delay the small turns' client."""
    async with server.session.get(server.url + path, raise_for_status=True) as response:
        async for _ in response.content.iter_any():
            pass


async def summarise(chat: Chat) -> None:
    await chat.turn()
    for _ in range(120):
        context = await chat.server.get(f"/v1/conversations/{chat.id}/context", route=chat.model)
        if context["summary"] and not context["gap"]:
            return
        await asyncio.sleep(0.5)
    raise Failure("The summary never caught up.")


async def capacity(lab: Lab, provider: Provider, most: int = 100) -> Table:
    server = await lab.backscroll({"main": provider.upstream()}, server={"max_requests": most})
    chat, waits, refused = Chat(server), [], 0
    async with AsyncExitStack() as stack:
        held = await hold(stack, server, most)
        before = server.rss()
        for _ in range(10 * most):
            began = time.perf_counter()
            async with chat.post(chat.body([chat.question()])) as response:
                await response.read()
            waits.append(time.perf_counter() - began)
            refused += response.status == 503 and "retry-after" in response.headers
        growth = server.rss() - before
    await server.settle()
    await chat.begin()  # It serves again.
    server.stop()
    table = Table(f"Past `server.max_requests: {most}`", ["Measure", "Figure"])
    table.add("Streams held open", at_least(Figure(held), most))
    table.add("Further requests refused with Retry-After", at_least(Figure(refused), len(waits)))
    table.add("Slowest refusal", at_most(ms(max(waits)), 100))
    table.add("Growth in memory", mb(growth))
    return table


async def hold(stack: AsyncExitStack, server: Server, count: int) -> int:
    """Opens streams that the provider never finishes. Returns how many were let in."""
    chats = [Chat(server, stream=True) for _ in range(count)]
    opening = (stack.enter_async_context(chat.post(chat.body([user(STALL)]))) for chat in chats)
    return sum(response.ok for response in await asyncio.gather(*opening))


async def limits(lab: Lab, provider: Provider) -> Table:
    table = Table(
        "At each limit, and at ten times it",
        ["Request", "Time", "Peak memory", "Status"],
        f"Each has {TIME_CAP} s and {MEMORY_CAP / 1e9:g} GB, in a fresh server. Errors need OpenAI's shape.",
    )
    for case, build, limit, refusal in (
        ("A body of {:,} bytes", of_size, MAX_BODY, 413),
        ("{:,} bytes, with no Content-Length", lambda size: unannounced(of_size(size)), MAX_BODY, 413),
        ("JSON nested {:,} deep", of_depth, MAX_DEPTH, 400),
        ("{:,} messages", of_length, MAX_MESSAGES, 413),  # Ten times is past the limit on values too.
    ):
        for size, expected in (limit, 200), (10 * limit, refusal):
            server, body = await lab.backscroll({"main": provider.upstream()}), build(size)
            began = time.perf_counter()
            async with watched(server) as rss:
                status = await status_of(Chat(server), body)
            took = Figure(time.perf_counter() - began, "s")
            table.add(
                case.format(size), took, mb(max(rss)), judge(status, str(expected), status == str(expected))
            )
            server.stop()
    return table


async def status_of(chat: Chat, body: Any) -> str:
    try:
        async with asyncio.timeout(TIME_CAP), chat.post(body) as response:
            reply = decode(await response.read())
        return str(response.status) if response.ok or reply["error"]["message"] else "no cause given"
    except (TimeoutError, aiohttp.ClientError, ValueError, KeyError) as error:
        return type(error).__name__


def user(content: Any) -> Json:
    return {"role": "user", "content": content}


def of_size(size: int) -> bytes:
    frame = b'{"model":"main","messages":[{"role":"user","content":"%b"}]}'
    return frame % (b"lorem ipsum " * (size // 12))[: size - len(frame % b"")]


def of_depth(depth: int) -> bytes:
    nest = b"[" * (depth - 1) + b"]" * (depth - 1)
    return b'{"model":"main","messages":[{"role":"user","content":"Hi"}],"extra":%b}' % nest


def of_length(messages: int) -> bytes:
    roles = b"user", b"assistant"
    each = (
        b'{"role":"%b","content":"No. %d"}' % (roles[left % 2], left) for left in reversed(range(messages))
    )
    return b'{"model":"main","messages":[%b]}' % b",".join(each)


async def unannounced(body: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(body), 1 << 16):
        yield body[start : start + (1 << 16)]
