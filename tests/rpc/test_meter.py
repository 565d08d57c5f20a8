from prometheus_client import CollectorRegistry, Counter, Histogram

from scalebridge.rpc.meter import CallMeter


def samples(registry):
    return {
        (sample.name, frozenset(sample.labels.items())): sample.value
        for family in registry.collect()
        for sample in family.samples
        if not sample.name.endswith("_created")
    }


def test_it_reports_what_the_librarys_own_metrics_would():
    ours, theirs = CollectorRegistry(), CollectorRegistry()
    ours.register(meter := CallMeter(["Refresh"]))
    calls = Counter("scalebridge_rpc_requests_total", "", ["method", "code"], registry=theirs)
    buckets = (0.0005, 0.005, 0.025, 0.1, 0.5, 1, 2.5, 5)
    durations = Histogram(
        "scalebridge_rpc_duration_seconds", "", ["method"], buckets=buckets, registry=theirs
    )
    for seconds, failure in [(0, ""), (0.0005, ""), (0.3, "NOT_FOUND"), (1, ""), (9, "INTERNAL")]:
        meter.methods["Refresh"].record(seconds, failure)
        calls.labels("Refresh", failure or "OK").inc()
        durations.labels("Refresh").observe(seconds)
    assert samples(ours) == samples(theirs)
