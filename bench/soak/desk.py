"""An application's other calls, beside the traffic: it erases, writes notes, and mixes up its users."""

import asyncio
import time
from collections import Counter
from random import Random
from typing import Any

from ..lab import Failure
from ..load import user
from .cluster import Cluster
from .marks import Mark
from .traffic import OWNERS, USERS, Traffic, Turn


class Desk:
    """Makes one call at a time, so it knows what each must find. Raises Failure for any other answer."""

    def __init__(self, cluster: Cluster, traffic: Traffic, random: Random) -> None:
        self.done: Counter[str] = Counter()
        self.erased: dict[int, int] = {}  # For each mark that is gone, how many had been made by then.
        self.notes: dict[str, Mark] = {}
        self._cluster, self._traffic, self._random = cluster, traffic, random

    async def run(self, stop: asyncio.Event) -> None:
        jobs = [self._write_note, self._erase_message, self._try_anothers] * 8 + [self._erase_user]
        while not stop.is_set():
            await self._random.choice(jobs)()
            await asyncio.sleep(0.1)

    async def _erase_message(self) -> None:
        conversation = self._random.choice(list(OWNERS))
        if not (stored := self._stored(conversation)):
            return
        turn, headers = self._random.choice(stored[-10:]), self._traffic.headers_of(OWNERS[conversation])
        path = f"conversations/{conversation}"
        page = await self._call("GET", f"{path}/messages?order=desc&limit=200", headers=headers)
        found = [message["id"] for message in page["data"] if message["content"] == turn.question]
        if not found:  # The audit counts it as lost.
            return
        turn.may_be_gone = True
        await self._call("DELETE", f"{path}/items/{found[0]}", headers=headers)
        self._note_erased(turn.mark)
        self.done["messages erased"] += 1

    async def _erase_user(self) -> None:
        name = self._random.choice(USERS)
        conversations = [conversation for conversation, owner in OWNERS.items() if owner == name]
        marks = [turn.mark for conversation in conversations for turn in self._stored(conversation)]
        began = time.monotonic()
        await self._call("DELETE", f"users/{name}", expected=(200, 404))
        self._note_erased(*marks, self.notes.pop(name, None))
        for conversation in conversations:
            for turn in self._traffic.told[conversation]:
                turn.may_be_gone = True
                turn.met_erasure |= not turn.ended or turn.ended > began
        self.done["users erased"] += 1

    async def _write_note(self) -> None:
        name = self._random.choice(USERS)
        mark = self._traffic.new_mark(name, "note")
        await self._call("PUT", f"users/{name}/note", json={"text": f"Likes {mark}."})
        self._note_erased(self.notes.get(name))
        self.notes[name] = mark
        self.done["notes written"] += 1

    async def _try_anothers(self) -> None:
        conversation, name = self._random.choice(list(OWNERS)), self._random.choice(USERS)
        if OWNERS[conversation] in (None, name) or not self._stored(conversation):
            return
        headers = self._traffic.headers_of(name) | {"x-conversation-id": conversation}
        body = {"model": "main", "messages": [user(str(self._traffic.new_mark(name, conversation)))]}
        await self._call("POST", "chat/completions", expected=(404,), headers=headers, json=body)
        await self._call("GET", f"conversations/{conversation}/messages", expected=(404,), headers=headers)
        self.done["others' conversations refused"] += 1

    def _stored(self, conversation: str) -> list[Turn]:
        return [turn for turn in self._traffic.told[conversation] if turn.reply and not turn.may_be_gone]

    def _note_erased(self, *marks: Mark | None) -> None:
        for mark in filter(None, marks):
            self.erased[mark.number] = self._traffic.marks_made

    async def _call(self, method: str, path: str, expected: tuple[int, ...] = (200,), **request: Any) -> Any:
        """The answer. A call that fails while the store is down is made again."""
        while True:
            replica, began = self._cluster.any_replica(), time.monotonic()
            async with replica.session.request(method, f"{replica.url}/v1/{path}", **request) as response:
                status, body = response.status, await response.json()
            if status in expected:
                return body
            if status != 503 or not self._cluster.had_outage(began, time.monotonic()):
                raise Failure(f"{method} {path} answered {status}: {str(body)[:500]}")
            await asyncio.sleep(0.3)
