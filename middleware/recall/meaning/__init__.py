"""Recall by meaning, with an embedding model.

Messages are embedded in the background, after a turn. A turn itself embeds only its question, and waits
briefly. Whatever goes wrong, it goes on with words alone.

- model.py    one call to the model
- vectors.py  the arithmetic
- shelf.py    where vectors are stored
- job.py      makes those that are missing
"""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from ...errors import ApiError
from ...history.log import Deleted, Log
from ...history.logs import Logs
from ...stores import Key
from ...support import HEAVY_BYTES, Observer, Tasks, offload
from ..corpus import Part
from ..indexes import Indexes
from ..scoring import Numbers, Scores
from .job import MOST_MESSAGES, Job, wanted_in
from .model import Embedder, Signature, embed
from .shelf import Shelf, Stored, gists_in
from .vectors import cosines, standardised

__all__ = ["Embedder", "Likeness", "Meanings"]

logger = logging.getLogger("backscroll")

QUESTION_SECONDS = 1.0

_LONGEST_PAUSE = 60
_JOBS_AT_ONCE = 8


class Likeness(NamedTuple):
    """The cosine between a question and each text that has a vector."""

    gists: Numbers
    cosines: Scores

    def closeness(self, gists: Numbers, total: int) -> tuple[Scores | None, float]:
        """Of these texts, in standard deviations, and the part of `total` that has vectors. Others get 0."""
        by_gist = np.argsort(self.gists)
        rows = by_gist[np.searchsorted(self.gists, gists, sorter=by_gist).clip(max=len(by_gist) - 1)]
        has_vector = self.gists[rows] == gists
        if not has_vector.any():
            return None, 0
        closeness = np.zeros(len(gists))
        closeness[has_vector] = standardised(self.cosines[rows[has_vector]])
        return closeness, int(has_vector.sum()) / total


class _Backoff:
    """Keeps one kind of call away from a model that is failing."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._pause = 0
        self._until = 0.0

    @property
    def is_paused(self) -> bool:
        return time.monotonic() < self._until

    def succeeded(self) -> None:
        self._pause = 0

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except Deleted:
            pass
        except TimeoutError:
            self._fail(f"it took over {QUESTION_SECONDS:g} s")
        except ApiError as error:  # Its message may quote the conversation.
            self._fail(f"{error.status} {str(error.error['code'])[:60]}")

    def _fail(self, cause: str) -> None:
        if not self.is_paused:  # Calls that fail together count once.
            self._pause = min(_LONGEST_PAUSE, max(1, 2 * self._pause))
            self._until = time.monotonic() + self._pause
            logger.warning(
                "Recall could not embed %s (%s). It pauses for %s s.", self._what, cause, self._pause
            )


class _Known:
    """What is known of an embedder, for one tenant: another's key may fare differently."""

    def __init__(self, name: str) -> None:
        self.model: Signature | None = None
        self.questions = _Backoff(f"a question with {name!r}")
        self.messages = _Backoff(f"messages with {name!r}")


class Meanings:
    """Runs at most one `Job` for each conversation, and compares questions with what they have stored."""

    def __init__(self, logs: Logs, indexes: Indexes, cache_bytes: int, observer: Observer) -> None:
        self._logs = logs
        self._observer = observer
        self._indexes = indexes
        self.shelf = Shelf(logs.store, cache_bytes)
        self._known: LRUCache[tuple[str, str], _Known] = LRUCache(1024)
        self._running: dict[Key, asyncio.Task[None]] = {}
        self._writes = Tasks()
        self._slots = asyncio.Semaphore(_JOBS_AT_ONCE)

    async def compare(
        self, key: Key, others: Sequence[Part], question: str, embedder: Embedder
    ) -> Likeness | None:
        """None if the conversations have no vectors of this model's, or the model does not answer in time."""
        known = self._known_of(key, embedder)
        if known.questions.is_paused:
            return None
        batches = []
        with known.questions.catching():
            async with asyncio.timeout(QUESTION_SECONDS):
                if (stored := await self._vectors_of(key, others)).batches:
                    known.model, (vector,) = await embed(embedder, [question])
                    known.questions.succeeded()
                    batches = stored.of_model(known.model)
        if not batches:
            return None
        parts = await offload(
            stored.size > HEAVY_BYTES, lambda: [cosines(b.vectors, vector) for b in batches]
        )
        return Likeness(gists_in(batches), np.concatenate(parts))

    def catch_up(self, key: Key, embedder: Embedder) -> None:
        """Start to make the vectors that a conversation lacks."""
        if key not in self._running:
            task = self._running[key] = asyncio.create_task(self._run(key, embedder))
            task.add_done_callback(lambda _: self._running.pop(key))

    async def prune(self, log: Log) -> None:
        """Erase the vectors of texts that are no longer in the transcript."""
        await self._stop([log.key])
        if (stored := await self.shelf.load(log.key)).batches:
            _, wanted = wanted_in(await self._indexes.get(log))
            if not np.isin(gists_in(stored.batches), wanted).all():
                await self.shelf.keep_only(log, stored.batches, wanted)

    async def erase(self, key: Key) -> None:
        await self._stop([key])
        await self.shelf.erase(key)

    async def close(self) -> None:
        await self._stop(list(self._running))
        await self._writes.drain()

    async def _vectors_of(self, key: Key, others: Sequence[Part]) -> Stored:
        """Those of a conversation, and of the newest of the others until there are MOST_MESSAGES."""
        batches = list((await self.shelf.load(key)).batches)
        count = len(gists_in(batches))
        for part in reversed(others):
            if count >= MOST_MESSAGES:
                break
            more = (await self.shelf.load_if_due(part.key, part.updated)).batches
            batches += more
            count += len(gists_in(more))
        return Stored(batches=batches)

    async def _run(self, key: Key, embedder: Embedder) -> None:
        known = self._known_of(key, embedder)
        async with self._slots:
            if known.messages.is_paused:
                return
            with known.messages.catching(), self._observer.step("recall index"):
                job = Job(self._logs, self._indexes, self.shelf, self._writes, embedder, known.model)
                await job.run(key)
                if job.has_asked:
                    known.model = job.model
                    known.messages.succeeded()

    async def _stop(self, keys: list[Key]) -> None:
        if tasks := [self._running[key] for key in keys if key in self._running]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def _known_of(self, key: Key, embedder: Embedder) -> _Known:
        return self._known.setdefault((key.tenant, embedder.name), _Known(embedder.name))
