"""The cluster side, on a real API server, with only the rights that the chart grants."""

import json

from scalebridge.cluster.client import KubernetesClient
from scalebridge.cluster.objects import Slice, are_complete, read_node
from scalebridge.cluster.settings import KubernetesSettings
from scalebridge.cluster.watch import Watch
from tests.support.client import as_sent
from tests.support.cluster import NODES, TEST_NODE
from tests.support.service import SMALL, group, simulated
from tests.support.waiting import eventually

GPU = SMALL | {"nvidia.com/gpu": 1}


def answer(cluster, client, **labels):
    """The group of the one node, asked as a loop of the autoscaler would."""
    client.call("Refresh")
    return [client.group_of(as_sent(node)) for node in cluster.nodes(**labels)]


def test_hold_release_labels_and_learning_across_a_restart(cluster, deploy):
    gpu = group(resources=GPU, actual_resources={"memory": "15Gi"}, devices_after="5s")
    service = deploy(
        simulated(gpu),
        policies=[{"match": "a", "balance": "twins"}],
    )
    client = service.client
    client.increase("a", 1)
    (stale_copy,) = eventually(cluster.nodes)
    assert answer(cluster, client) == [""]

    eventually(lambda: answer(cluster, client) == ["a"], 30, service.tail)
    assert client.group_of(as_sent(stale_copy)) == ""
    (node,) = cluster.nodes(**{"scalebridge/gpu": "nvidia", "scalebridge/balance": "twins"})
    eventually(lambda: "WarmedUp" in cluster.events(node["metadata"]["name"]))

    stored = f"/api/v1/namespaces/{service.namespace}/configmaps"
    named = {"fieldSelector": "metadata.name=scalebridge-templates"}
    (entry,) = eventually(lambda: list(cluster.api.list(stored, named)))[0]["data"].values()
    assert json.loads(entry)["version"] == 1
    client.delete("a", as_sent(node))
    service.kill()
    client = service.start().client
    assert client.template("a").status.capacity["memory"].string == "15Gi"
    assert not service.events(level="warning")


def test_a_timeout_taints_beside_other_taints_until_the_gpu_appears(cluster, deploy):
    gpu = group(resources=GPU, devices_after="10s", taints=["mine=yes:NoExecute"])
    policies = [{"match": "a", "warmup": {"timeout": "3s"}}]
    client = deploy(simulated(gpu), policies=policies).client
    client.increase("a", 1)
    name = eventually(cluster.nodes)[0]["metadata"]["name"]

    def effects():
        answer(cluster, client)
        return [taint["effect"] for taint in cluster.nodes()[0]["spec"]["taints"]]

    eventually(lambda: effects() == ["NoExecute", "PreferNoSchedule"])
    assert answer(cluster, client) == ["a"]
    eventually(lambda: effects() == ["NoExecute"], 30)
    eventually(lambda: {"WarmupTimedOut", "DevicesAppeared"} <= cluster.events(name))


def test_a_claim_starts_a_dra_group_whose_node_waits_for_its_slices(cluster, deploy):
    dra = {"driver": "gpu.example.com"}
    service = deploy(
        simulated(group(dra=dra, devices_after="4s")),
        policies=[{"match": "a", "dra": {"start_from_zero": True, "start_after": "1s"}}],
    )
    cluster.add_claiming_pod("gpu.example.com")
    assert eventually(lambda: answer(cluster, service.client), 40, service.tail) == [""]
    eventually(lambda: answer(cluster, service.client) == ["a"], 30, service.tail)
    eventually(cluster.all_scheduled, 30)
    assert (service.client.target("a"), cluster.nodes(**{"scalebridge/gpu": "nvidia"})) == (1, [])
    assert not service.events(level="warning")


def test_a_pool_is_complete_with_every_slice_of_its_newest_generation():
    def part(generation, pool="p", devices=1):
        fields = {"generation": generation, "pool": pool, "devices": devices}
        return Slice(node_name="n", driver="d", pool_size=2, **fields)

    assert are_complete([part(1), part(2), part(2, devices=0)])
    for slices in ([], [part(1)], [part(1), part(1), part(2)], [part(1), part(1), part(1, "q")]):
        assert not are_complete(slices)
    assert not are_complete([part(1, devices=0)] * 2)


def test_the_watch_lists_again_when_its_history_is_gone(cluster, own_control_plane):
    def create(name):
        cluster.api.request(
            "POST", NODES, body={"metadata": {"name": name, "annotations": TEST_NODE}}
        )

    class Asleep(KubernetesClient):
        """Its first watch begins only after the history has been lost."""

        def watch(self, path, params):
            if not statuses:
                cluster.delete(f"{NODES}/before")
                create("meanwhile")
                own_control_plane.apiserver.kill()
                own_control_plane.start_apiserver()
            for event in super().watch(path, params):
                statuses.append(event["object"].get("code"))
                yield event

    statuses = []
    create("before")
    watch = Watch(Asleep(KubernetesSettings(**cluster.settings)), [NODES], read_node)
    try:
        eventually(lambda: set(watch.items() or ()) == {"meanwhile"}, 120)
        assert statuses[0] == 410
        create("after")
        eventually(lambda: set(watch.items()) == {"meanwhile", "after"})
    finally:
        watch.stop()


def test_with_the_api_server_away_calls_answer_and_holds_time_out(
    cluster, own_control_plane, deploy
):
    service = deploy(
        simulated(group(resources=GPU, devices_after="1h")),
        policies=[{"match": "a", "warmup": {"timeout": "8s"}}],
    )
    client = service.client
    client.increase("a", 1)
    node = as_sent(eventually(cluster.nodes)[0])
    own_control_plane.apiserver.kill()
    try:
        assert client.group_of(node) == ""
        eventually(lambda: client.group_of(node) == "a")
        assert service.metric("scalebridge_kubernetes_watch_up") == 0
        assert (client.target("a"), list(client.groups())) == (1, ["a"])
    finally:
        own_control_plane.start_apiserver()
    eventually(lambda: service.metric("scalebridge_kubernetes_watch_up") == 1, 40)
