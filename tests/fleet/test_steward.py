"""The steward looks again only at groups in which something has changed."""

from dataclasses import replace

import pytest

from scalebridge.backend import Machine
from scalebridge.fleet import steward
from tests.support.stage import GPU, SHAPE, Stage


@pytest.fixture
def stage(clock):
    """With one settled node, and a cluster that reports no change by itself."""
    stage = Stage(clock, devices={}, balance="twins")
    stage.node = stage.buy(GPU)
    stage.run(120)
    stage.cluster.take_changed_nodes = set
    stage.run(5)
    return stage


def test_a_settled_node_is_looked_at_every_quarter_of_an_hour(stage, monkeypatch):
    looks, mark = [], steward.mark
    monkeypatch.setattr(steward, "mark", lambda *a, **k: looks.append(a) or mark(*a, **k))
    stage.run(1800)
    assert len(looks) == 2


def test_a_node_is_learned_from_once_it_has_matured(stage):
    stage.cluster.all_nodes[stage.node] = replace(stage[stage.node], labels={"rack": "1"})
    stage.buy(GPU, labels={"rack": "2"})
    stage.run(10)
    assert stage.fleet.template("a").labels["rack"] == "1"
    stage.run(120)
    assert "rack" not in stage.fleet.template("a").labels


def test_a_change_at_the_cloud_brings_a_look(stage):
    stage.cluster.all_nodes[stage.node] = replace(stage[stage.node], labels={})
    stage.cloud.machine = Machine(resources=SHAPE | {"cpu": 16})
    for poller in stage.fleet.pollers.values():
        poller.gateway.backend.context.refresh()
    stage.run(7)
    assert stage[stage.node].labels["scalebridge/balance"] == "twins"


def test_the_api_servers_return_brings_a_look(stage):
    stage.cluster.all_nodes[stage.node] = replace(stage[stage.node], labels={})
    stage.cluster.away = True
    stage.run(1)
    stage.cluster.away = False
    stage.run(6)
    assert stage[stage.node].labels["scalebridge/balance"] == "twins"


def test_a_creation_time_that_comes_late_brings_the_release(clock):
    stage = Stage(clock, devices={"amd.com/gpu": 1})
    stage.cloud.resize(1)
    name = stage.join({"amd.com/gpu": 1})
    ((key, machine),) = stage.cloud.live.items()
    stage.cloud.live[key] = replace(machine, created_at=None)
    stage.restart()
    stage.run(6)
    stage.cloud.live[key] = machine
    stage.run(7)
    assert not stage.is_held(name)
