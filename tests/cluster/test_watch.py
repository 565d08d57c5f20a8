"""The watch's own bookkeeping, on a scripted API server."""

import queue
from types import SimpleNamespace

import pytest

from scalebridge.backend import KubernetesError
from scalebridge.cluster import client
from scalebridge.cluster.objects import read_node
from scalebridge.cluster.watch import Watch
from tests.support.waiting import FakeClock, eventually


def node(name, version="1", **labels):
    metadata = {"name": name, "uid": name, "resourceVersion": version, "labels": labels}
    return {"metadata": metadata | {"creationTimestamp": "2026-01-01T00:00:00Z"}}


class Script:
    """Gives one node to a page. An exception among the nodes or events is raised."""

    def __init__(self, *nodes):
        self.nodes, self.events, self.changed = nodes, queue.Queue(), []

    def pages(self, path, params):
        for each in self.nodes:
            if isinstance(each, Exception):
                raise each
            yield {"metadata": {"resourceVersion": "1"}, "items": [each]}

    def watch(self, path, params):
        while True:
            try:
                event = self.events.get()
                if isinstance(event, Exception):
                    raise event
                yield {"type": "MODIFIED", "object": event}
            finally:
                self.events.task_done()

    def relist(self, *nodes):
        self.nodes = nodes
        self.events.put(KubernetesError("too old", status=410))


@pytest.fixture
def script():
    script = Script(node("a"), node("b"), node("c"))
    script.watched = Watch(
        script, ["/nodes"], read_node, on_change=lambda n: script.changed.extend(x.name for x in n)
    )
    eventually(script.watched.items)
    script.events.put(node("a"))
    script.events.join()
    script.changed.clear()
    yield script
    script.watched.stop()
    script.events.put(KubernetesError("stopped"))


def test_a_heartbeat_brings_its_version_and_costs_no_copy(script):
    before = script.watched.items()
    script.events.put(node("a", "2"))
    script.events.join()
    assert script.watched.items() is before
    assert (before["a"].version, script.changed) == ("2", [])


def test_a_change_leaves_a_copy_in_use_as_it_was(script):
    before = script.watched.items()
    script.events.put(node("a", "2", team="ml"))
    script.events.put(node("d"))
    script.events.join()
    assert (list(before), before["a"].labels) == (["a", "b", "c"], {})
    assert script.watched.items()["a"].labels == {"team": "ml"}
    assert set(script.changed) == {"a", "d"}


def test_a_relist_reports_just_what_differs(script):
    script.relist(node("a", "2"), node("b", "2", team="ml"), node("d"))
    eventually(lambda: "c" in script.changed)
    assert set(script.watched.items()) == {"a", "b", "d"}
    assert set(script.changed) == {"b", "c", "d"}


def test_a_list_that_breaks_off_is_not_served_and_the_return_reports_all(script):
    script.relist(node("a"), KubernetesError("away"))
    eventually(lambda: script.watched.items() is None)
    assert script.changed == []
    script.nodes = node("a"), node("b")
    eventually(lambda: set(script.changed) == {"a", "b", "c"})
    assert set(script.watched.items()) == {"a", "b"}


@pytest.mark.parametrize(
    ("gap", "backlog", "wakes"),
    [(0, False, 1), (0.05, False, 10), (0.05, True, 80), (1, False, 80)],
)
def test_only_a_trickle_of_events_is_gathered(monkeypatch, gap, backlog, wakes):
    clock = FakeClock()
    monkeypatch.setattr(
        client, "time", SimpleNamespace(monotonic=clock.monotonic, sleep=clock.sleep)
    )

    def arrivals():
        for number in range(1, 81):
            clock.sleep(max(number * gap - clock.monotonic(), 0))
            yield number * gap

    read = [(sent, clock.monotonic()) for sent in client._in_batches(arrivals(), lambda: backlog)]
    assert len({round(at, 6) for _, at in read}) == wakes
    assert max(at - sent for sent, at in read) <= (0.4 if wakes == 10 else 1e-9)
