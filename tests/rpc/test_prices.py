import pytest

from scalebridge.rpc.generated import kube_pb2 as kube
from tests.support.client import node, refused
from tests.support.service import group, simulated

OLD_HOUR = {"startTime": {"seconds": 100}, "endTime": {"seconds": 3700}}
NEW_HALF_HOUR = {"startTimestamp": {"seconds": 100}, "endTimestamp": {"seconds": 1900}}


def amounts(values):
    return {name: {"string": amount} for name, amount in values.items()}


def container(cpu, **fields):
    return {"resources": {"requests": amounts({"cpu": cpu})}, **fields}


def sidecar(cpu):
    return container(cpu, restartPolicy="Always")


@pytest.fixture
def client(serve):
    return serve(
        simulated(group("a", size=1, hourly_price=2.5), group("b", hourly_price=1), group("c")),
        policies=[{"match": "b", "hourly_price": 4}],
        pod_prices={"cpu": 1, "memory_gib": 10, "device": 100, "devices": {"x.io/small": 7}},
    ).client


def test_node_prices(client):
    def price(a_node, period=OLD_HOUR):
        return client.call("PricingNodePrice", node=a_node, **period).price

    live = node(client.ids("a")[0])
    assert (price(live), price(live, NEW_HALF_HOUR)) == (2.5, 1.25)
    assert price(node("", "template-node-for-b-123")) == 4
    with refused("FAILED_PRECONDITION", "hourly_price"):
        price(node("", "template-node-for-c-123"))
    with refused("NOT_FOUND"):
        price(node("other://1"))
    with refused("INVALID_ARGUMENT", "start time"):
        price(live, {})
    with refused("INVALID_ARGUMENT", "before"):
        price(live, {"startTime": {"seconds": 2}, "endTime": {"seconds": 1}})


def test_a_pods_price_follows_its_effective_requests(client):
    limits = amounts({"memory": "512Mi", "nvidia.com/gpu": "2", "x.io/small": "1"})
    two = [container("1"), container("500m")]
    for spec, expected in [
        ({"containers": two}, 1.5),
        ({"containers": [{"resources": {"limits": limits}}]}, 212),
        ({"containers": two, "initContainers": [container("4")]}, 4),
        ({"containers": two, "initContainers": [sidecar("2"), container("1")]}, 3.5),
        ({"containers": two, "initContainers": [sidecar("2"), container("4")]}, 6),
        ({"containers": two, "initContainers": [container("4"), sidecar("2")]}, 4),
        ({"containers": two, "overhead": amounts({"cpu": "250m"})}, 1.75),
        ({**container("3"), "containers": two, "overhead": amounts({"cpu": "1"})}, 4),
        ({"containers": [{"name": "no-requests"}]}, 0.001),
    ]:
        pod = kube.Pod(spec=spec)
        old = client.call("PricingPodPrice", pod=pod, **OLD_HOUR)
        new = client.call("PricingPodPrice", pod_bytes=pod.SerializeToString(), **NEW_HALF_HOUR)
        assert (old.price, new.price) == pytest.approx((expected, expected / 2)), spec


def test_a_malformed_pod_is_refused(client):
    for fields, cause in [
        ({}, "no pod"),
        ({"pod_bytes": b"\x0a\xff"}, "pod_bytes"),
        ({"pod": {"spec": {"containers": [container("lots")]}}}, "'lots'"),
    ]:
        with refused("INVALID_ARGUMENT", cause):
            client.call("PricingPodPrice", **fields, **OLD_HOUR)
