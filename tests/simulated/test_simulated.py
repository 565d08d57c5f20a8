import pytest

from scalebridge.backend import Context, InstanceState, OutcomeUnknown, Unavailable
from scalebridge_simulated import SimulatedBackend
from tests.support.cluster import NODES
from tests.support.service import SMALL, group, simulated
from tests.support.waiting import eventually


def make(clock, a_group, **settings):
    settings = SimulatedBackend.settings_class(groups=[a_group], **settings)
    return SimulatedBackend(settings, Context(clock=clock))


def test_machines_boot_and_freed_stock_fills_an_order(clock):
    backend = make(clock, group(size=1, stock=2, boot="30s"))
    backend.grow(backend.read_group("a"), 2, "")
    read = backend.read_group("a")
    assert [i.state for i in read.instances] == [InstanceState.RUNNING, InstanceState.CREATING]
    assert (read.unfilled, read.failure.out_of_capacity) == (1, True)

    backend.remove(read, read.instances[:1], "")
    clock.sleep(30)
    read = backend.read_group("a")
    assert [i.state for i in read.instances] == [InstanceState.RUNNING] * 2
    assert (read.unfilled, read.failure) == (0, None)


def test_a_lost_reply_is_applied_and_a_failed_write_is_not(clock):
    for failure, error, size in [("lost_replies", OutcomeUnknown, 1), ("writes", Unavailable, 0)]:
        backend = make(clock, group(), failures={failure: 1})
        with pytest.raises(error):
            backend.grow(backend.read_group("a"), 1, "")
        assert backend.read_group("a").target == size


def test_an_outage_begins_and_ends(clock):
    backend = make(
        clock, group(), latency="1s", failures={"outage": {"after": "2s", "lasts": "1s"}}
    )
    assert backend.list_groups()
    with pytest.raises(Unavailable):
        backend.list_groups()
    assert backend.list_groups()


def test_nodes_register_get_their_devices_late_and_go(cluster, deploy):
    gpu = group(
        resources=SMALL | {"nvidia.com/gpu": 1},
        labels={"team": "ml"},
        taints=["a=b:NoSchedule"],
        devices_after="3s",
    )
    client = deploy(simulated(gpu)).client
    client.increase("a", 1)

    (node,) = eventually(cluster.nodes)
    assert "nvidia.com/gpu" not in node["status"]["allocatable"]
    eventually(lambda: "nvidia.com/gpu" in cluster.nodes()[0]["status"]["allocatable"])
    (node,) = cluster.nodes(team="ml")
    assert [node["spec"]["providerID"]] == client.ids("a")
    assert node["spec"]["taints"] == [{"key": "a", "value": "b", "effect": "NoSchedule"}]

    client.delete("a", node["spec"]["providerID"])
    assert cluster.nodes() == []


def test_a_restart_finds_nodes_booting_machines_orders_and_empty_groups(cluster, deploy):
    groups = group(size=1, stock=2, boot="1h"), group("emptied", size=1)
    service = deploy(simulated(*groups))
    eventually(lambda: len(cluster.nodes()) == 2)
    service.client.increase("a", 2)
    service.client.delete("emptied", *service.client.ids("emptied"))
    eventually(lambda: service.client.failed("a"))
    machines = service.client.instances("a")[:2]

    service.kill()
    client = service.start().client
    assert (client.target("a"), client.target("emptied")) == (3, 0)
    assert sorted(client.instances("a")[:2], key=str) == sorted(machines, key=str)


def test_nodes_are_kept_ready_and_one_deleted_by_hand_is_lost(cluster, deploy):
    client = deploy(simulated(group(size=2))).client
    eventually(lambda: sum("taints" not in node["spec"] for node in cluster.nodes()) == 2)
    kept, lost = (node["metadata"]["name"] for node in cluster.nodes())
    cluster.delete(f"{NODES}/{lost}")
    cluster.api.request(
        "PATCH",
        f"{NODES}/{kept}/status",
        body={"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}},
        content_type="application/merge-patch+json",
    )
    eventually(lambda: cluster.nodes()[0]["status"]["conditions"][0]["status"] == "True", 40)
    eventually(lambda: client.target("a") == 1, 40)
