"""`litellm.acompletion` with its own defaults and nothing around it: `python -m bench.bare MODELS PORT`.

MODELS is JSON, with litellm's arguments for each name. /loop calls it with no server in the way;
/v1/chat/completions is the least that serves it over HTTP.
"""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from typing import Any

import litellm
import uvicorn
from msgspec.json import decode
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from .formats import Json


async def complete(body: Json) -> Any:
    return await litellm.acompletion(**body | app.state.models[body["model"]])


async def endpoint(request: Request) -> Response:
    body = decode(await request.body())
    reply = await complete(body)

    async def events() -> AsyncIterator[str]:
        async for chunk in reply:
            yield f"data: {chunk.model_dump_json(exclude_none=True)}\n\n"
        yield "data: [DONE]\n\n"

    if body.get("stream"):
        return StreamingResponse(events(), media_type="text/event-stream")
    return Response(reply.model_dump_json(exclude_none=True), media_type="application/json")


async def loop(request: Request) -> Response:
    """Repeats each of the bodies, side by side, for some seconds. Answers with the replies to each."""
    deadline = time.perf_counter() + float(request.query_params["seconds"])

    async def text(body: Json) -> str:
        reply = await complete(body)
        if not body.get("stream"):
            return reply.choices[0].message.content
        return "".join([choice.delta.content or "" async for chunk in reply for choice in chunk.choices])

    async def repeat(body: Json) -> list[str]:
        replies = [await text(body)]
        while time.perf_counter() < deadline:
            replies.append(await text(body))
        return replies

    return JSONResponse(await asyncio.gather(*map(repeat, decode(await request.body()))))


app = Starlette(
    routes=[
        Route("/v1/chat/completions", endpoint, methods=["POST"]),
        Route("/loop", loop, methods=["POST"]),
        Route("/health", JSONResponse({})),
    ]
)

if __name__ == "__main__":
    app.state.models = decode(sys.argv[1])
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="warning", ws="none")
