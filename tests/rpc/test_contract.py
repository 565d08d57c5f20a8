"""The fifteen calls, over the wire."""

import subprocess
import sys

import pytest

from scalebridge.rpc.generated import externalgrpc_pb2 as pb
from scalebridge.rpc.generated import kube_pb2 as kube
from tests.support.client import CREATING, SERVICE, node, refused, stand_in
from tests.support.service import group, simulated
from tests.support.waiting import eventually

GPU = {"cpu": 8, "memory": "1.5Gi", "nvidia.com/gpu": 1}


def test_a_group_grows_and_shrinks_and_each_write_is_logged(serve):
    service = serve(simulated(group(min=1, size=1), prefix="lab-"))
    client = service.client
    client.call("Refresh")
    client.call("Cleanup")
    assert [(g.id, g.minSize, g.maxSize) for g in client.groups().values()] == [("lab-a", 1, 10)]

    client.increase("lab-a", 2)
    assert client.target("lab-a") == 3
    eventually(lambda: len(client.ids("lab-a")) == 3)
    victim, *others = client.ids("lab-a")
    answer = client.call("NodeGroupForNode", node=node(victim)).nodeGroup
    assert answer == client.groups()["lab-a"]

    client.delete("lab-a", victim)
    client.delete("lab-a", victim)
    with refused("FAILED_PRECONDITION", "minimum"):
        client.delete("lab-a", *others)
    assert (client.target("lab-a"), client.ids("lab-a")) == (2, others)

    writes = service.events("write")
    assert [write["outcome"] for write in writes] == ["accepted"] * 3 + ["refused"]
    assert writes[1]["nodes"] == [victim]
    assert writes[1]["caller"].startswith("ipv4:127.0.0.1")


def test_a_stock_out_is_class_one_and_either_sign_cancels_it(serve):
    client = serve(simulated(group(size=3, stock=3))).client
    seen = set()
    for undo in (
        lambda ids: client.decrease("a", -2),
        lambda ids: client.decrease("a", 2),
        lambda ids: client.delete("a", *map(stand_in, ids)),
    ):
        client.increase("a", 2)
        eventually(lambda: len(client.failed("a")) == 2)
        failed = client.failed("a")
        for instance in failed:
            assert instance.status.instanceState == CREATING
            assert instance.status.errorInfo.instanceErrorClass == 1
            assert client.group_of(stand_in(instance.id)) == "a"
            seen.add(instance.id)
        undo([instance.id for instance in failed])
        assert client.target("a") == len(client.instances("a")) == len(client.ids("a")) == 3
    assert len(seen) == 6


def test_a_quota_refusal_changes_nothing_and_is_not_retried(serve):
    service = serve(simulated(group(quota=1)))
    with refused("RESOURCE_EXHAUSTED", "QuotaExceeded"):
        service.client.increase("a", 8)
    assert service.client.target("a") == 0
    assert service.metric("scalebridge_cloud_requests_total", operation="grow") == 1


def test_old_and_new_clients_get_the_same_template(serve):
    gpu = group(resources=GPU, labels={"team": "ml"}, taints=["a=b:NoSchedule"])
    client = serve(simulated(gpu)).client
    reply = client.call("NodeGroupTemplateNodeInfo", id="a")
    template = kube.Node.FromString(reply.nodeBytes)

    assert template == reply.nodeInfo
    assert {name: amount.string for name, amount in template.status.allocatable.items()} == {
        "cpu": "8",
        "memory": "1536Mi",
        "nvidia.com/gpu": "1",
        "pods": "110",
    }
    assert list(template.spec.taints) == [kube.Taint(key="a", value="b", effect="NoSchedule")]
    labels = template.metadata.labels
    assert (labels["team"], labels["kubernetes.io/os"]) == ("ml", "linux")
    assert set(client.call("GetAvailableGPUTypes").gpuTypes) == {
        labels[client.call("GPULabel").label]
    }


def test_wrong_requests_are_refused_and_change_nothing(serve):
    client = serve(simulated(group(size=2))).client
    before = client.instances("a")

    for stranger in (node("aws:///us-east-1a/i-1"), node(""), pb.ExternalGrpcNode()):
        assert client.group_of(stranger) == ""
    for method in SERVICE.methods:
        with refused("INVALID_ARGUMENT", "not a valid"):
            client.raw(method.name, b"\x0a\xff")
        if "id" in (fields := method.input_type.fields_by_name):
            delta = {"delta": 1} if "delta" in fields else {}
            with refused("NOT_FOUND", "'b"):
                client.call(method.name, id="b" + "é" * 100_000, **delta)
            with refused("INVALID_ARGUMENT"):
                client.call(method.name, **delta)
    for code, call in [
        ("INVALID_ARGUMENT", lambda: client.increase("a", 0)),
        ("INVALID_ARGUMENT", lambda: client.increase("a", -1)),
        ("INVALID_ARGUMENT", lambda: client.decrease("a", 0)),
        ("INVALID_ARGUMENT", lambda: client.call("NodeGroupForNode")),
        ("INVALID_ARGUMENT", lambda: client.delete("a", before[0].id, pb.ExternalGrpcNode())),
        ("OUT_OF_RANGE", lambda: client.increase("a", 9)),
        ("OUT_OF_RANGE", lambda: client.increase("a", 2**31 - 1)),
        ("FAILED_PRECONDITION", lambda: client.decrease("a", -1)),
        ("RESOURCE_EXHAUSTED", lambda: client.delete("a", "x" * 9 * 2**20)),
    ]:
        with refused(code):
            call()
    assert client.instances("a") == before


@pytest.mark.parametrize("ours_first", [True, False])
def test_it_loads_beside_another_build_of_the_same_messages(ours_first):
    theirs = """
from google.protobuf import descriptor_pb2, descriptor_pool
for package, message in [
    ("k8s.io.api.core.v1", "Node"),
    ("clusterautoscaler.cloudprovider.v1.externalgrpc", "NodeGroup"),
]:
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package)
    file.message_type.add(name=message)
    descriptor_pool.Default().Add(file)
"""
    parts = ["import scalebridge.rpc.server", theirs][:: 1 if ours_first else -1]
    result = subprocess.run([sys.executable, "-c", "\n".join(parts)], capture_output=True)
    assert result.returncode == 0, result.stderr
