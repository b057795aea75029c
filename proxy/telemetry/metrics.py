"""Prometheus metrics. Labels come from the config or from fixed lists, never from a request."""

import os
import time
from collections.abc import Awaitable, Callable
from functools import cache, wraps
from typing import Any, cast

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess

from middleware.stores import Store
from middleware.turn import TurnReport

_QUICK_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10)
_SLOW_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class Metrics:
    """One process's metrics. Each is a function from its labels to its counter or histogram."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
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
        self.summaries = counter("summary_calls", "Calls to a summariser.", "route")
        self.summary_failures = counter(
            "summary_failures", "Those that failed, or were empty or cut off.", "route"
        )

    def record(self, report: TurnReport) -> None:
        request = report.request
        route = request.route.name
        self._turns(route, report.outcome).inc()
        if not report.sent_at:
            return
        self._added_latency(route).observe(report.sent_at - request.arrived + report.commit_seconds)
        if report.first_byte_at and request.body.get("stream"):
            self._time_to_first_token(route).observe(report.first_byte_at - request.arrived)
        if prompt := report.memory:
            self._history_sent(route).inc(prompt.tokens)
            if prompt.left_out:
                self._history_left_out(route).inc(prompt.left_out)
        if report.usage.prompt:
            self._prompt_tokens(route).inc(report.usage.prompt)
        if report.usage.cached:
            self._cached_tokens(route).inc(report.usage.cached)

    def timed(self, store: Store) -> Store:
        return cast(Store, _TimedStore(store, self._store_latency))

    def render(self) -> bytes:
        """The text that Prometheus scrapes, summed over workers."""
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        all_workers = CollectorRegistry()
        multiprocess.MultiProcessCollector(all_workers)  # type: ignore[no-untyped-call]
        return generate_latest(all_workers)

    def _counter(self, name: str, text: str, *labels: str) -> Callable[..., Counter]:
        return cache(Counter(f"backscroll_{name}", text, labels, registry=self._registry).labels)

    def _histogram(
        self, name: str, text: str, buckets: tuple[float, ...], *labels: str
    ) -> Callable[..., Histogram]:
        metric = Histogram(
            f"backscroll_{name}_seconds", text, labels, registry=self._registry, buckets=buckets
        )
        return cache(metric.labels)


class _TimedStore:
    """A store whose every call is timed."""

    def __init__(self, store: Store, histogram: Callable[[str], Histogram]) -> None:
        self._store = store
        self._histogram = histogram
        self.ensure_writable = store.ensure_writable  # It seldom reaches the store.

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        method = getattr(self._store, name)
        observe = self._histogram(name).observe

        @wraps(method)
        async def timed(*arguments: Any) -> Any:
            began = time.perf_counter()
            try:
                return await method(*arguments)
            finally:
                observe(time.perf_counter() - began)

        setattr(self, name, timed)
        return timed
