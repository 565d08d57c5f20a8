"""Every call here carries a deadline, so one that waited for the cloud would fail."""

import signal
from concurrent.futures import ThreadPoolExecutor

from tests.support.client import node, refused
from tests.support.service import group, simulated
from tests.support.waiting import eventually


def test_a_cloud_slower_than_the_deadline(serve):
    service = serve(simulated(group(min=1, size=2), group("b"), latency="6s"), ready=False)
    client = service.client
    with refused("UNAVAILABLE", "waiting for: simulated"):
        client.groups()
    assert (service.get("/healthz")[0], service.get("/readyz")[0]) == (200, 503)
    eventually(lambda: service.get("/readyz")[0] == 200)

    first, second = client.ids("a")
    with ThreadPoolExecutor() as callers:
        writes = callers.submit(client.delete, "a", first), callers.submit(client.increase, "b", 2)
        eventually(lambda: (client.target("a"), client.target("b")) == (1, 2))
        with refused("FAILED_PRECONDITION", "minimum"):
            client.delete("a", second)
        client.call("Refresh")
        assert client.group_of(node(second)) == "a"
        assert client.template("b").status.capacity["cpu"].string == "4"
        for write in writes:
            write.result()
    assert len(service.events("write", outcome="pending")) == 2

    service.popen.send_signal(signal.SIGTERM)
    assert service.popen.wait(40) == 0
    finished = service.events("acknowledged write reached the cloud")
    assert sorted(line["operation"] for line in finished) == ["grow", "remove"]


def test_waiting_writes_leave_workers_for_reads_and_for_other_clouds(serve):
    hangs = {"outage": {"after": "3s", "mode": "hang"}}
    service = serve(
        simulated(group(size=200, max=200), failures=hangs),
        simulated(group("b")),
        poll_interval="100ms",
        shutdown_timeout="1s",
    )
    client = service.client
    eventually(lambda: service.metric("scalebridge_snapshot_age_seconds", backend="simulated") > 2)

    with ThreadPoolExecutor(200) as callers:
        for machine in client.ids("a"):
            callers.submit(client.delete, "a", machine, timeout=60)
        eventually(lambda: client.target("a") == 0)
        client.increase("b", 1)
        eventually(lambda: client.ids("b"))

        service.popen.send_signal(signal.SIGTERM)
        assert service.popen.wait(20) == 1
    assert service.events("stopped before a write was confirmed")
