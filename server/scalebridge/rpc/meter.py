"""Counts and times the calls.

The library's own counter and histogram would take three locks and eight calls for each.
"""

import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

_BOUNDS = (0.0005, 0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 5.0)


class MethodMeter:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.buckets = [0] * (len(_BOUNDS) + 1)
        self.seconds = 0.0
        self.failures = Counter[str]()

    def record(self, seconds: float, failure: str = "") -> None:
        """`failure` is the name of a status code other than OK."""
        with self.lock:
            self.buckets[bisect_left(_BOUNDS, seconds)] += 1
            self.seconds += seconds
            if failure:
                self.failures[failure] += 1


class CallMeter(Collector):
    def __init__(self, methods: Iterable[str]) -> None:
        self.methods = {name: MethodMeter() for name in methods}

    def collect(self) -> Iterator[Metric]:
        calls = CounterMetricFamily(
            "scalebridge_rpc_requests_total", "Calls served.", labels=["method", "code"]
        )
        durations = HistogramMetricFamily(
            "scalebridge_rpc_duration_seconds", "Time spent answering calls.", labels=["method"]
        )
        bounds = [*map(str, _BOUNDS), "+Inf"]
        for name, meter in self.methods.items():
            with meter.lock:
                counts = list(accumulate(meter.buckets))
                codes = {"OK": counts[-1] - meter.failures.total(), **meter.failures}
                durations.add_metric([name], list(zip(bounds, counts, strict=True)), meter.seconds)
            for code, count in codes.items():
                calls.add_metric([name, code], count)
        yield from (calls, durations)
