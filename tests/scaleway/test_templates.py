"""The node of an empty pool, and its price."""

from decimal import Decimal

import pytest

from scalebridge.backend import Unavailable
from tests.scaleway.kapsule import CLUSTER, DENIED, GIB, error

MIB = 1 << 20


@pytest.fixture
def describe(backend):
    return lambda: backend.describe(*backend.list_groups())


def offer(cpu=(4, 4), **fields):
    amounts = {"cpu": cpu, "memory": (15 * GIB, 14 * GIB), "pods": (110, 110)}
    capacity, allocatable = ({name: pair[n] for name, pair in amounts.items()} for n in (0, 1))
    return {"capacity": capacity, "allocatable": allocatable, **fields}


def test_the_estimate_stays_just_under_a_real_node(cloud, describe):
    cloud.add_pool(node_type="dev1_m")
    offered = describe().allocatable()
    assert 2200 * MIB < offered["memory"] <= 2274 * MIB
    assert (offered["cpu"], offered["pods"]) == (Decimal("2.77"), 110)
    assert 14e9 < offered["ephemeral-storage"] < 15e9


def test_an_arm_pool_from_a_later_page_of_types(cloud, describe):
    pool, cloud.page_size = cloud.add_pool(node_type="basic2_a4c_16g", zone="fr-par-2"), 2
    assert (
        describe().node_labels("node").items()
        >= {
            "kubernetes.io/arch": "arm64",
            "node.kubernetes.io/instance-type": "BASIC2-A4C-16G",
            "topology.kubernetes.io/region": "fr-par",
            "topology.kubernetes.io/zone": "fr-par-2",
            "topology.csi.scaleway.com/zone": "fr-par-2",
            "k8s.scaleway.com/kapsule": CLUSTER,
            "k8s.scaleway.com/pool": pool.id,
            "k8s.scaleway.com/pool-name": "a",
            "scalebridge/capacity-type": "on-demand",
        }.items()
    )


def test_a_gpu_pool_is_priced_by_the_minute(cloud, describe):
    cloud.add_pool(node_type="l4_2_24g")
    machine = describe()
    assert (machine.allocatable()["nvidia.com/gpu"], machine.gpu_model) == (2, "nvidia-l4")
    assert (machine.labels["nvidia.com/gpu.present"], machine.hourly_price) == ("true", 1.5)


def test_other_cards_are_not_offered_as_nvidia(cloud, describe):
    cloud.add_pool(node_type="l4_2_24g")
    cloud.types["L4-2-24G"]["gpu_info"]["gpu_manufacturer"] = "AMD"
    assert "nvidia.com/gpu" not in describe().capacity()


@pytest.mark.parametrize(
    ("tag", "made"),
    [
        ("team=ml", {"k8s.scaleway.com/team": "ml"}),
        ("team: ml more", {"k8s.scaleway.com/team": "ml"}),
        ("terraform", {"k8s.scaleway.com/terraform": ""}),
        ("noprefix=team=ml", {"team": "ml"}),
        ("noprefix=example.com/team=ml", {"example.com/team": "ml"}),
        ("example.com/team=ml", {}),
        ("noprefix=a/b/c=d", {}),
        ("owner=me@example.com", {}),
        ("taint=gpu=yes:NoSchedule", ["k8s.scaleway.com/gpu=yes:NoSchedule"]),
        ("taint=noprefix=nvidia.com/gpu:NoExecute", ["nvidia.com/gpu:NoExecute"]),
        ("taint=gpu=yes:Sometimes", []),
    ],
)
def test_tags(cloud, describe, tag, made):
    pool = cloud.add_pool()
    plain = describe().labels.items()
    pool.fields["tags"] = [tag]
    machine = describe()
    found = dict(machine.labels.items() - plain), list(map(str, machine.taints))
    assert found == ((made, []) if isinstance(made, dict) else ({}, made))


def test_the_pools_own_labels_and_taints_win_and_startup_taints_are_left_out(
    cloud, backend, describe
):
    known = "startup-taint.cluster-autoscaler.kubernetes.io/cni"
    cloud.add_pool(
        tags=["noprefix=team=old", "taint=noprefix=team=old:NoSchedule"],
        labels={"team": "ml"},
        taints=[{"key": "team", "value": "ml", "effect": "NoSchedule"}],
        startup_taints=[{"key": key, "effect": "NoSchedule"} for key in ("warming", known)],
    )
    machine = describe()
    assert (machine.labels["team"], *map(str, machine.taints)) == ("ml", "team=ml:NoSchedule")
    (warning,) = backend.context.warnings
    assert "--startup-taint=warming" in warning


@pytest.mark.parametrize(
    "thresholds",
    [
        "memory.available=1Gi,nodefs.available=20%",
        '{"nodefs.available":"20%","memory.available":"1Gi"}',
    ],
)
def test_kubelet_arguments_lower_the_offer(cloud, describe, thresholds):
    pool = cloud.add_pool()
    before = describe().allocatable()
    pool.fields["kubelet_args"] = {"maxPods": "30", "evictionHard": thresholds}
    after = describe().allocatable()
    assert (after["pods"], before["memory"] - after["memory"]) == (30, GIB)
    assert before["ephemeral-storage"] - after["ephemeral-storage"] == pytest.approx(3_400_000_000)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"node_type": "new_9"}, "NEW-9 cannot be looked up"),
        ({"kubelet_args": {"maxPods": "lots"}}, "maxPods is 'lots'"),
        ({"taints": [{"key": "a", "effect": "Sometimes"}]}, "not a taint effect"),
    ],
)
def test_a_node_that_cannot_be_told_offers_nothing(cloud, describe, fields, words):
    cloud.add_pool(**fields)
    machine = describe()
    assert words in machine.problem
    assert "cpu" not in machine.capacity()


@pytest.mark.parametrize(("cpu", "cores"), [((4, 4), "3.76"), ((4, 3), "3"), ((4000, 3900), "3.9")])
def test_scaleways_own_figures_win(cloud, describe, cpu, cores):
    labels = {"kubernetes.io/hostname": "scw-1", "k8s.scaleway.com/runtime": "containerd"}
    cloud.offers = {cloud.add_pool().id: offer(cpu, labels=labels, node_price_per_hour=0.12)}
    machine = describe()
    offered = machine.allocatable()
    assert (offered["cpu"], offered["memory"]) == (Decimal(cores), 14 * GIB)
    assert machine.labels.keys() & labels.keys() == {"k8s.scaleway.com/runtime"}
    assert machine.hourly_price == 0.12


def test_they_do_without_the_instance_api_and_no_architecture_is_guessed(cloud, describe):
    cloud.offers = {cloud.add_pool().id: offer()}
    cloud.fail(["types"], DENIED)
    machine = describe()
    assert (machine.problem, machine.capacity()["cpu"]) == ("", 4)
    assert "kubernetes.io/arch" not in machine.node_labels("node")


def test_they_are_read_again_when_a_pool_changes(cloud, describe):
    pool = cloud.add_pool(labels={"old": "yes"})
    cloud.offers = {pool.id: offer(labels={"old": "yes"})}
    assert "old" in describe().labels
    pool.fields["labels"], cloud.offers = {}, {pool.id: offer()}
    assert "old" not in describe().labels


def test_catalogues_are_read_once_and_outlast_a_failure(cloud, describe, clock):
    cloud.add_pool()
    first = describe()
    clock.sleep(600)
    assert describe() == first
    asked = [each.kind for each in cloud.requests if each.kind not in ("pools", "nodes")]
    assert asked == ["offers", "types", "prices"]
    cloud.fail(["types", "prices"], error(503, "internal"), times=9)
    clock.sleep(86400)
    assert describe() == first


def test_a_passing_failure_is_no_verdict_on_the_type(cloud, describe):
    cloud.add_pool()
    cloud.fail(["types"], error(503, "internal"))
    with pytest.raises(Unavailable):
        describe()


def test_a_price_that_cannot_be_read_is_missing_and_is_tried_again(cloud, backend, describe, clock):
    cloud.add_pool()
    cloud.fail(["prices"], error(503, "internal"))
    machine = describe()
    assert (machine.hourly_price, machine.price_lookup) == (None, "failed")
    assert "Product Catalog" in backend.context.warnings[0]
    clock.sleep(5)
    assert describe().hourly_price == 0.11


@pytest.mark.parametrize(("older", "price"), [(0, None), (0.1, 0.1)])
def test_without_an_hourly_product_the_instance_api_is_asked(cloud, describe, older, price):
    cloud.add_pool()
    cloud.prices["PRO2-XS"], cloud.types["PRO2-XS"]["hourly_price"] = (80, "month"), older
    machine = describe()
    assert (machine.hourly_price, machine.price_lookup) == (price, "done")


def test_an_absurd_list_price_is_no_price(cloud, describe):
    cloud.add_pool()
    cloud.prices["PRO2-XS"] = (10**12, "minute")
    machine = describe()
    assert (machine.problem, machine.hourly_price, machine.price_lookup) == ("", None, "done")


def test_a_description_does_not_wait_for_its_price(cloud, backend, describe, monkeypatch):
    cloud.add_pool()
    cloud.types["PRO2-XS"]["hourly_price"], work = 0.1, []
    monkeypatch.setattr("scalebridge.backend.BackgroundReads._spawn", lambda *a: work.append(a[2]))
    machine = describe()
    assert (machine.hourly_price, machine.price_lookup) == (None, "pending")
    while work:
        work.pop()()
    assert backend.context.take_news()
    assert describe().hourly_price == 0.11
