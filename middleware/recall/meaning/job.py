"""Brings one conversation's vectors up to date, newest first."""

import asyncio

import numpy as np

from ...errors import ApiError
from ...history.log import Log
from ...history.logs import Logs
from ...stores import Key
from ...support import Tasks
from ..index import Index
from ..indexes import Indexes
from ..scoring import Mask, Numbers
from .model import PROBE, Embedder, Signature, embed
from .shelf import Batch, Shelf, gists_in
from .vectors import Vectors

MOST_MESSAGES = 10_000  # Older ones are found by their words alone.

_BATCH = 15  # Texts. A local server keeps a question waiting while it works on them.
_REFUSALS = (400, 413, 422)
_SPARE = 256  # Unused vectors that are never worth a rewrite.


class Job:
    """`model` is the one that the embedder is thought to have, if any. `writes` outlive a cancellation."""

    def __init__(
        self,
        logs: Logs,
        indexes: Indexes,
        shelf: Shelf,
        writes: Tasks,
        embedder: Embedder,
        model: Signature | None,
    ) -> None:
        self.model = model
        self._logs = logs
        self._indexes = indexes
        self._shelf = shelf
        self._writes = writes
        self._embedder = embedder
        self._just_added: Numbers = np.zeros(0, np.int64)  # The hashes of the last batch's texts.
        self.has_asked = False

    async def run(self, key: Key) -> None:
        """Raises ApiError."""
        while (log := await self._logs.load(key)).head and await self._add_batch(log):
            pass

    async def _add_batch(self, log: Log) -> bool:
        """False when nothing is missing, or another process is at work on it."""
        stored = await self._shelf.load(log.key)
        index = await self._indexes.get(log)
        places, wanted = wanted_in(index)
        usable = stored.of_model(self.model)
        was_rewound = not _is_among(self._just_added, wanted).all()  # While the model worked on that batch.
        if was_rewound or len(gists_in(stored.batches)) > 2 * len(wanted) + _SPARE:
            self._just_added = wanted[:0]
            await asyncio.shield(self._writes.start(self._shelf.keep_only(log, usable, wanted)))
            return True
        has_vector = _is_among(wanted, gists_in(usable))
        newest_missing = np.sort(places[~has_vector])[-_BATCH:]
        if len(newest_missing) == 0:
            return False
        gists = index.columns.gist[newest_missing]  # Copied now, since the index may change meanwhile.
        model, vectors = await self._embed(list(map(index.gist, newest_missing.tolist())))
        batch = Batch.of(model, gists, vectors)
        self._just_added = batch.gists
        return await asyncio.shield(self._writes.start(self._shelf.add(log, stored, [batch])))

    async def _embed(self, texts: list[str]) -> tuple[Signature, Vectors]:
        """A text that the model refuses gets the probe's vector, so that it holds up no other."""
        try:
            model, vectors = await embed(self._embedder, texts)
        except ApiError as error:
            if error.status not in _REFUSALS or texts == [PROBE]:
                raise
            if len(texts) == 1:
                return await self._embed([PROBE])
            half = len(texts) // 2
            (model, first), (_, second) = await self._embed(texts[:half]), await self._embed(texts[half:])
            return model, np.concatenate([first, second])
        # Without this, a model that never gives the same vectors would be paid for ever.
        if self.has_asked and self.model and not self.model.matches(model):
            raise ApiError(502, "The embedding model changed between two calls.", "model_changed")
        self.model, self.has_asked = model, True
        return model, vectors


def wanted_in(index: Index) -> tuple[Numbers, Numbers]:
    """The texts that should have vectors: where each first occurs, and its hash, in the hashes' order."""
    start = max(0, len(index.utterances) - MOST_MESSAGES)
    gists, firsts = np.unique(index.columns.gist[start:], return_index=True)
    return start + firsts, gists


def _is_among(gists: Numbers, others: Numbers) -> Mask:
    """As `np.isin`, but several times faster when `gists` are few or in order."""
    in_order = np.sort(others)
    is_found: Mask = in_order.searchsorted(gists, "left") < in_order.searchsorted(gists, "right")
    return is_found
