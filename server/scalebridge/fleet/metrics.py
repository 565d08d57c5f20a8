"""Prometheus metrics. Label values come from configuration and clouds, never from callers."""

from prometheus_client import CollectorRegistry, Counter, Histogram


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.cloud_requests = self.counter(
            "cloud_requests", "Calls made to a backend.", "backend", "operation"
        )
        self.cloud_errors = self.counter(
            "cloud_errors", "Calls to a backend that failed.", "backend", "operation", "kind"
        )
        self.cloud_duration = Histogram(
            "scalebridge_cloud_request_duration_seconds",
            "Time that calls to a backend took.",
            ["backend", "operation"],
            buckets=(0.1, 0.5, 1, 2.5, 5, 10, 30, 60),
            registry=self.registry,
        )
        self.writes = self.counter(
            "writes", "Writes, by how they ended at the cloud.", "group", "operation", "outcome"
        )
        self.removals_abandoned = self.counter(
            "removals_abandoned", "Machines kept after their removal was acknowledged.", "group"
        )

    def counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"scalebridge_{name}_total", description, labels, registry=self.registry)
