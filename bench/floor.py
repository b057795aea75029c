"""The least that a relay on uvicorn and aiohttp can do: `python -m bench.floor UPSTREAM PORT`.

It has no keys, memory, metrics or logs, and does not even parse what it passes on.
"""

import sys
from functools import cache

import aiohttp
import uvicorn
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

session = cache(lambda: aiohttp.ClientSession(headers={"content-type": "application/json"}))


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["path"] == "/health":
        return await JSONResponse({})(scope, receive, send)
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message["body"], message["more_body"]
    async with session().post(f"{sys.argv[1]}/chat/completions", data=body) as response:
        await send({"type": "http.response.start", "status": response.status, "headers": []})
        while data := await response.content.readany():
            await send({"type": "http.response.body", "body": data, "more_body": True})
    await send({"type": "http.response.body"})


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[2]), log_level="warning", lifespan="off", ws="none")
