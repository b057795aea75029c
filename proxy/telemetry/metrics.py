"""Prometheus metrics. Labels come from the config or from fixed lists, never from a request.

Prometheus's client takes locks for each value that it is given. So a request only adds its values to lists,
which are published together: before a scrape, and every second for the scrapes that reach another worker.
"""

import asyncio
import os
import time
from bisect import bisect_right
from collections.abc import Awaitable, Callable
from functools import cache, wraps
from typing import Any, cast

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess

from middleware.stores import Store
from middleware.turn import TurnReport

_QUICK_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10)
_SLOW_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_PUBLISH_SECONDS = 1

Values = list[float]


class Metrics:
    """One process's metrics. Each is a function from its labels to its unpublished values."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._unpublished: list[tuple[Values, Callable[[Values], None]]] = []  # With what takes them.
        counter, histogram = self._counter, self._histogram
        self._turns = counter("turns", "Requests to a model.", "route", "outcome")
        self._history_sent = counter("history_tokens_sent", "Tokens of history injected.", "route")
        self._history_left_out = counter(
            "history_tokens_left_out", "Stored tokens that the policy left out.", "route"
        )
        self._prompt_tokens = counter(
            "prompt_tokens", "Prompt tokens, as the provider reports them.", "route"
        )
        self._cached_tokens = counter("cached_tokens", "Prompt tokens that the provider had cached.", "route")
        self._added_latency = histogram(
            "added_latency", "Time in Backscroll: preparing, queueing and storing.", _QUICK_BUCKETS, "route"
        )
        self._time_to_first_token = histogram(
            "time_to_first_token", "From arrival to a stream's first chunk.", _SLOW_BUCKETS, "route"
        )
        self._store_latency = histogram("store_latency", "Calls to the store.", _QUICK_BUCKETS, "operation")
        self.summaries = self._direct_counter("summary_calls", "Calls to a summariser.", "route")
        self.summary_failures = self._direct_counter(
            "summary_failures", "Those that failed, or were empty or cut off.", "route"
        )

    def record(self, report: TurnReport) -> None:
        request = report.request
        route = request.route.name
        self._turns(route, report.outcome).append(1)
        if not report.sent_at:
            return
        self._added_latency(route).append(report.sent_at - request.arrived + report.commit_seconds)
        if report.first_byte_at and request.body.get("stream"):
            self._time_to_first_token(route).append(report.first_byte_at - request.arrived)
        if prompt := report.memory:
            self._history_sent(route).append(prompt.tokens)
            if prompt.left_out:
                self._history_left_out(route).append(prompt.left_out)
        if report.usage.prompt:
            self._prompt_tokens(route).append(report.usage.prompt)
        if report.usage.cached:
            self._cached_tokens(route).append(report.usage.cached)

    def timed(self, store: Store) -> Store:
        return cast(Store, _TimedStore(store, self._store_latency))

    def publish(self) -> None:
        for values, take in self._unpublished:
            if values:
                take(values)
                values.clear()

    async def publish_regularly(self) -> None:
        while True:
            await asyncio.sleep(_PUBLISH_SECONDS)
            self.publish()

    def render(self) -> bytes:
        """The text that Prometheus scrapes: what has been published, summed over workers."""
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        all_workers = CollectorRegistry()
        multiprocess.MultiProcessCollector(all_workers)  # type: ignore[no-untyped-call]
        return generate_latest(all_workers)

    def _direct_counter(self, name: str, text: str, *labels: str) -> Callable[..., Counter]:
        """For what is rare: a function from its labels to Prometheus's own counter."""
        return Counter(f"backscroll_{name}", text, labels, registry=self._registry).labels

    def _counter(self, name: str, text: str, *labels: str) -> Callable[..., Values]:
        return self._batched(_Counter(f"backscroll_{name}", text, labels, registry=self._registry))

    def _histogram(
        self, name: str, text: str, buckets: tuple[float, ...], *labels: str
    ) -> Callable[..., Values]:
        metric = _Histogram(
            f"backscroll_{name}_seconds", text, labels, registry=self._registry, buckets=buckets
        )
        return self._batched(metric)

    def _batched(self, metric: "_Counter | _Histogram") -> Callable[..., Values]:
        @cache
        def values_of(*labels: str) -> Values:
            values: Values = []
            self._unpublished.append((values, metric.labels(*labels).take))
            return values

        return values_of


class _Counter(Counter):
    def take(self, values: Values) -> None:
        self.inc(sum(values))


class _Histogram(Histogram):
    def take(self, values: Values) -> None:
        """Like `observe` for each value."""
        self._sum.inc(sum(values))
        values.sort()
        counted = 0
        for bound, bucket in zip(self._upper_bounds, self._buckets, strict=True):
            within = bisect_right(values, bound)
            if within > counted:
                bucket.inc(within - counted)
            counted = within


class _TimedStore:
    """A store whose every call is timed."""

    def __init__(self, store: Store, histogram: Callable[[str], Values]) -> None:
        self._store = store
        self._histogram = histogram
        self.ensure_writable = store.ensure_writable  # It seldom reaches the store.

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        method = getattr(self._store, name)
        observe = self._histogram(name).append

        @wraps(method)
        async def timed(*arguments: Any, **options: Any) -> Any:
            began = time.perf_counter()
            try:
                return await method(*arguments, **options)
            finally:
                observe(time.perf_counter() - began)

        setattr(self, name, timed)
        return timed
