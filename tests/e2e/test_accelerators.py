"""Each scenario runs beside a control group that has the feature off, and shows the fault."""

import random
import time

import pytest

from tests.support.autoscaler import minor_version
from tests.support.service import SMALL, group, simulated
from tests.support.waiting import eventually

GPU = {"nvidia.com/gpu": 1}
DRIVER = "gpu.example.com"
NO_HOLD = {"match": "control", "warmup": {"enabled": False}, "learn": False}
KEEP_NODES = "--scale-down-unneeded-time=1h"


def pool(name, devices=GPU, **settings):
    return group(name, resources=SMALL | devices, labels={"pool": name}, **settings)


def start(deploy, *groups, policies=()):
    return deploy(simulated(*groups), policies=[*policies, NO_HOLD])


def released(cluster, name):
    nodes = cluster.nodes(pool=name)
    return sum("scalebridge/released" in node["metadata"]["annotations"] for node in nodes)


@pytest.fixture
def dra_release(autoscaler_program):
    minor = minor_version(autoscaler_program)
    if minor < 34:
        pytest.skip("this autoscaler does not read resource.k8s.io/v1")
    return minor


@pytest.mark.parametrize(
    ("devices", "early"),
    [
        pytest.param(GPU, {}, id="nvidia"),
        pytest.param({"habana.ai/gaudi": 1}, {}, id="gaudi"),
        pytest.param({"nvidia.com/mig-1g.10gb": 1, "nvidia.com/mig-3g.40gb": 1}, GPU, id="mig"),
    ],
)
def test_one_pod_buys_one_node(cluster, deploy, autoscaler, devices, early):
    timing = {"boot": "1s", "devices_after": "10s", "early_devices": early, "max": 3}
    service = start(deploy, *(pool(name, devices, **timing) for name in ("a", "control")))
    ca = autoscaler(service)

    for name in ("a", "control"):
        cluster.add_pods(1, {next(iter(devices)): "1"}, {"pool": name})
    ca.wait_for(lambda: cluster.all_scheduled(pool="a") and released(cluster, "a"))
    ca.wait_loops(3)
    assert service.ordered("a") == 1 < service.ordered("control")

    cluster.delete_pods()
    ca.wait_for(lambda: not cluster.nodes(pool="a"))


def test_one_pod_buys_one_node_across_a_restart_in_mid_warm_up(cluster, deploy, autoscaler):
    groups = (pool(name, devices_after="40s", max=3) for name in ("a", "control"))
    service = start(deploy, *groups)
    ca = autoscaler(service, KEEP_NODES)
    for name in ("a", "control"):
        cluster.add_pods(1, GPU, {"pool": name})
    ca.wait_for(lambda: service.metric("scalebridge_group_held_nodes", group="a"))
    ca.wait_for(lambda: service.ordered("control") > 1)

    service.kill()
    service.start()
    ca.wait_for(lambda: service.metric("scalebridge_group_held_nodes", group="a"))
    ca.wait_for(lambda: cluster.all_scheduled(pool="a") and released(cluster, "a"))
    ca.wait_loops(3)
    assert service.ordered("a") == 1 < service.ordered("control")


def test_fifty_releases_at_random_points_of_the_loop(cluster, deploy, autoscaler):
    dice = random.Random(1)
    names = [f"g{number}" for number in range(10)]
    groups = [pool(name, devices_after=f"{dice.uniform(2, 4):.3f}s") for name in names]
    service = start(deploy, *groups, pool("control", devices_after="20s", max=2))
    ca = autoscaler(service, KEEP_NODES)

    cluster.add_pods(1, GPU, {"pool": "control"})
    rounds = 0
    # On a busy machine a node may be released before the autoscaler first asks, and not count.
    while service.metric("scalebridge_holds_total", outcome="released") < 50:
        rounds += 1
        assert rounds <= 10
        for name in names:
            time.sleep(dice.random() / 5)
            cluster.add_pods(1, GPU, {"pool": name})
        for name in names:
            ca.wait_for(lambda name=name, count=rounds: released(cluster, name) >= count)
        ca.wait_loops(2)
    ca.wait_for(cluster.all_scheduled)
    ca.wait_loops(3)
    assert [service.ordered(name) for name in names] == [rounds] * 10
    assert service.ordered("control") == 2


def test_a_gpu_that_never_appears_does_not_spoil_the_template(cluster, deploy, autoscaler):
    names = ("a", "control")
    groups = (pool(name, devices_after="1h", max=1) for name in names)
    service = start(deploy, *groups, policies=[{"match": "a", "warmup": {"timeout": "10s"}}])
    ca = autoscaler(service, KEEP_NODES)
    for name in names:
        cluster.add_pods(1, GPU, {"pool": name})
    ca.wait_for(lambda: len(cluster.nodes()) == 2)
    time.sleep(62)  # the autoscaler copies a node once it has been Ready for a minute
    ca.wait_loops(2)
    assert service.events("WarmupTimedOut", group="a")

    for name in names:
        service.client.delete(name, *service.client.ids(name))
    ca.wait_for(lambda: service.ordered("a") == 2)
    ca.wait_loops(5)
    assert service.ordered("control") == 1


def test_four_pods_on_a_time_sliced_gpu_buy_one_node(cluster, deploy, autoscaler):
    sliced = {"actual_resources": {"nvidia.com/gpu": 4}, "devices_after": "5s"}
    service = deploy(
        simulated(pool("a", **sliced), pool("control", **sliced)),
        policies=[{"match": "a", "time_slices": 4}],
    )
    for name in ("a", "control"):
        cluster.add_pods(4, GPU, {"pool": name})
    ca = autoscaler(service, KEEP_NODES)
    ca.wait_for(cluster.all_scheduled)
    ca.wait_loops(3)
    assert service.ordered("a") == 1 < service.ordered("control")


def test_a_claim_starts_an_empty_dra_group(dra_release, cluster, deploy, autoscaler):
    groups = (pool(n, {}, dra={"driver": DRIVER}, devices_after="10s") for n in ("a", "control"))
    policy = {"match": "a", "dra": {"start_from_zero": True, "start_after": "3s"}}
    service = start(deploy, *groups, policies=[policy])
    ca = autoscaler(service)

    for name in ("a", "control"):
        cluster.add_claiming_pod(DRIVER, {"pool": name})
    ca.wait_for(lambda: any(cluster.placements()) and released(cluster, "a"))
    ca.wait_loops(6)
    assert (service.client.target("a"), service.client.target("control")) == (1, 0)
    assert (service.metric("scalebridge_dra_starts_total"), service.ordered("a")) == (1, 0)

    cluster.delete_pods()
    ca.wait_for(lambda: not cluster.nodes())


def test_one_claim_buys_one_more_dra_node(dra_release, cluster, deploy, autoscaler):
    settings = {"size": 1, "max": 4, "dra": {"driver": DRIVER}, "devices_after": "10s"}
    service = start(deploy, *(pool(name, {}, **settings) for name in ("a", "control")))
    for name in ("a", "control"):
        cluster.add_claiming_pod(DRIVER, {"pool": name})
    eventually(cluster.all_scheduled, 60)
    ca = autoscaler(service)

    for name in ("a", "control"):
        cluster.add_claiming_pod(DRIVER, {"pool": name})
    ca.wait_for(lambda: cluster.all_scheduled(pool="a") and released(cluster, "a"))
    ca.wait_loops(4)
    assert service.ordered("a") == 1
    # From 1.35 the autoscaler waits for slices by itself, once a group has a live node.
    assert (service.ordered("control") > 1) == (dra_release == 34)

    cluster.delete_pods()
    ca.wait_for(lambda: not cluster.nodes(pool="a"))
