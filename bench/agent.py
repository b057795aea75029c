"""An agent that resends a long tool loop, with and without a clock in its first message."""

import json
from collections.abc import AsyncIterator

from msgspec.json import encode

from tests.harness import Threaded
from tests.provider import Provider, assistant, calls, result, user

from .lab import Failure, Lab, Server
from .report import Figure, Table, at_most, ms, times

MEMORY = {"policy": "token_budget", "keep_resent": True}
CALLS_A_TURN = {"One turn": 10**9, "Five calls a turn": 5}


class Agent:
    """One run of the loop, against a server of its own."""

    def __init__(self, server: Server, provider: Provider, has_clock: bool, calls_a_turn: int) -> None:
        self.server = server
        self.cpu = 0.0
        self._provider = provider
        self._has_clock = has_clock
        self._calls_a_turn = calls_a_turn
        self._later: list[dict] = []

    async def step(self, number: int) -> None:
        call_id = f"call_{number:08}"
        await self._send(number, calls(call_id))
        self._later.append(result(call_id, f"Line {number} of the file. " * 40))
        if (number + 1) % self._calls_a_turn == 0:
            await self._send(number, assistant(f"Step {number} is done, and the tests pass."))
            self._later.append(user("Go on with the next step."))

    def disk(self) -> int:
        """Call once the server has stopped."""
        return sum(path.stat().st_size for path in self.server.folder.glob("backscroll.db*"))

    async def _send(self, number: int, reply: dict) -> None:
        clock = f" It is {number // 60}:{number % 60:02}." if self._has_clock else ""
        messages = [user("Mend the parser. " * 50 + clock), *self._later]
        self._provider.script.append(reply)
        before = self.server.cpu()
        url, body = f"{self.server.url}/v1/chat/completions", encode({"model": "main", "messages": messages})
        async with self.server.session.post(url, data=body, headers={"x-conversation-id": "c"}) as response:
            await response.read()
        self.cpu += self.server.cpu() - before
        if not response.ok or self._provider.requests.pop()["messages"] != json.loads(encode(messages)):
            raise Failure("The provider did not receive what the agent sent.")
        self._later.append(reply)


async def run(lab: Lab) -> AsyncIterator[Table]:
    provider = Provider()
    serving = Threaded(provider, lifespan="off")
    lab.callback(serving.stop)
    routes = {"main": {"model": "openai/main", "api_base": f"{serving.url}/v1", "api_key": "mock"}}
    steps = lab.size(200, 20)
    table = Table(f"{steps} tool calls, all resent", ["Measure", "With a clock", "Without", "Ratio"])
    for case, calls_a_turn in CALLS_A_TURN.items():
        clocked, plain = [
            Agent(await lab.backscroll(routes, memory=MEMORY), provider, has_clock, calls_a_turn)
            for has_clock in (True, False)
        ]
        for number in range(steps):
            await clocked.step(number)
            await plain.step(number)
        clocked.server.stop()
        plain.server.stop()
        table.add(f"{case}: CPU", ms(clocked.cpu), ms(plain.cpu), at_most(times(clocked.cpu / plain.cpu), 2))
        sizes = [Figure(agent.disk() // 1000, "kB") for agent in (clocked, plain)]
        table.add(f"{case}: disk", *sizes, at_most(times(clocked.disk() / plain.disk()), 2))
    yield table
