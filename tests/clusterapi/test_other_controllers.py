"""Controllers that say less than the vendors' do, or act late."""

from contextlib import nullcontext

import pytest

from scalebridge.backend import Conflict, Rejected
from tests.clusterapi.crds import V1BETA2
from tests.clusterapi.link import RESIZE, cancel, grow, remove
from tests.clusterapi.standin import POOL, SET, provider_id
from tests.support.fleet import SteppedFleet, fake_node_ref

A, B = "a-0001", "a-0002"


def listed(backend, machines):
    """A poll and a read for a write must agree."""
    (polled,) = (each for each in backend.list_groups() if each.name == machines.id)
    assert polled == backend.read_group(machines.id)
    return sorted(each.provider_id for each in polled.instances), polled.unfilled


def give(machines, owner):
    references = owner and [{"kind": owner["kind"], "uid": owner["metadata"]["uid"]}]
    for name in machines.names():
        machines.edit_machine(name, metadata={"ownerReferences": references})


@pytest.mark.parametrize("owner", ["the deployment", "nobody", "a set that is gone", "a loose set"])
def test_a_deployment_without_a_set_has_the_machines_that_it_selects(start, api, owner):
    machines, backend = start(size=2)
    path = machines.path(SET, "a-r1")
    if owner == "a loose set":
        machines.patch(path, {"metadata": {"ownerReferences": None, "annotations": None}})
    else:
        api.request("DELETE", path)
    if owner in ("the deployment", "nobody"):
        give(machines, machines.own if owner == "the deployment" else None)
    assert listed(backend, machines) == ([provider_id(A), provider_id(B)], 0)

    remove(backend, machines, B)
    assert (list(machines.annotations()), machines.replicas()) == ([B], 1)


def test_a_deployment_without_a_set_takes_no_machine_of_another(make, start, api):
    machines, backend = start()
    api.request("DELETE", machines.path(SET, "a-r1"))
    machines.edit(spec={"selector": {"matchLabels": {"pool": None}}})
    make(name="b", size=1)
    make(V1BETA2, SET, "c", size=1)
    make(V1BETA2, POOL, "d", size=1)
    assert listed(backend, machines) == ([], 0)


def test_a_deployment_with_a_set_has_the_machines_that_it_owns_itself(start):
    machines, backend = start(size=1)
    owner = {"kind": machines.kind, "uid": machines.own["metadata"]["uid"], "controller": True}
    machines.edit_machine(A, metadata={"ownerReferences": [owner], "labels": {"hash": None}})
    assert listed(backend, machines) == ([provider_id(A)], 0)


def test_a_pool_has_the_ownerless_machines_with_its_label(start):
    machines, backend = start(V1BETA2, POOL, size=2)
    give(machines, None)
    for name, pool in ((A, "a"), (B, "another")):
        machines.edit_machine(name, metadata={"labels": {"cluster.x-k8s.io/pool-name": pool}})
    assert listed(backend, machines) == ([provider_id(A)], 1)


def test_an_empty_pool_is_served_before_its_infrastructure_exists(start, api):
    machines, backend = start(V1BETA2, POOL)
    api.request("DELETE", machines.infrastructure)
    assert listed(backend, machines) == ([], 0)


def test_an_order_that_no_controller_takes_up_is_cancelled(start, set_shape, clock):
    machines, backend = start(*set_shape, size=1)
    grow(backend, machines, 2)
    backend.list_groups()
    clock.sleep(14)
    with pytest.raises(Conflict):
        cancel(backend, machines, 2)

    clock.sleep(1)
    cancel(backend, machines, 2)
    machines.progress()
    assert (machines.names(), machines.replicas()) == ([A], 1)


@pytest.mark.parametrize("has_instance", [False, True])
def test_a_pools_overdue_machine_is_cancelled_unless_it_may_have_an_instance(
    start, clock, has_instance
):
    machines, backend = start(V1BETA2, POOL)
    machines.edit(spec={"replicas": 1, "providerIDList": [provider_id(A)] * has_instance})
    machines.sync()
    with pytest.raises(Conflict):
        cancel(backend, machines, 1)
    clock.sleep(601)
    if has_instance:
        with pytest.raises(Conflict):
            cancel(backend, machines, 1)
    else:
        cancel(backend, machines, 1)
    assert machines.replicas() == has_instance


@pytest.mark.parametrize("size", [0, 2])
def test_a_pool_that_may_ignore_marks_cancels_only_while_it_is_empty(make, link, clock, size):
    machines = make(V1BETA2, POOL, size=size)
    backend, machines.stalled = link.backend(pools_honoring_marks=[]), True
    grow(backend, machines, 1)
    backend.list_groups()
    clock.sleep(601)
    with pytest.raises(Rejected, match="only grows") if size else nullcontext():
        cancel(backend, machines, 1)
    assert machines.replicas() == (3 if size else 0)


def test_an_empty_pool_cancels_nothing_while_it_counts_instances_that_it_does_not_list(start):
    machines, backend = start(V1BETA2, POOL)
    machines.stalled = True
    grow(backend, machines, 3)
    machines.edit(status={"replicas": 2})
    with pytest.raises(Conflict):
        cancel(backend, machines, 2)
    assert machines.replicas() == 3


def test_a_cancellation_that_arrives_after_the_controller_has_woken_changes_nothing(
    start, link, clock
):
    machines, backend = start(size=2)
    grow(backend, machines, 1)
    backend.list_groups()
    clock.sleep(15)
    link.before[RESIZE] = machines.progress
    with pytest.raises(Conflict):
        cancel(backend, machines, 1)
    assert machines.replicas() == len(machines.instances()) == 3


def test_a_removal_that_no_controller_takes_up_is_told(start, shape, clock):
    machines, backend = start(*shape, size=2)
    remove(backend, machines, B)
    for seconds, told in ((59, False), (1, True)):
        clock.sleep(seconds)
        backend.list_groups()
        assert any(f"has not deleted {B}" in each for each in backend.context.warnings) == told


def test_a_machine_that_is_given_back_stays_marked_while_its_set_is_too_small(start, link):
    machines, backend = start(size=1)
    machines.resize(2)
    machines.sync()
    cancel(backend, machines, 1)
    machines.scale_set(0, 1)
    machines.edit_machine(B, spec={"providerID": provider_id(B)})
    for _ in range(2):
        backend.list_groups()
    assert (link.steps[-1], machines.replicas()) == (RESIZE, 2)
    assert list(machines.annotations()) == [B]


@pytest.mark.parametrize("rolling", [False, True], ids=["a pool that only grows", "a rollout"])
def test_one_pod_buys_one_machine_though_its_failed_order_cannot_be_cancelled(make, link, rolling):
    machines = make(V1BETA2, None if rolling else POOL, size=2, bounds=(0, 20))
    machines.stock, group = 2, machines.id
    if rolling:
        machines.roll_out(0)
    fleet = SteppedFleet(link.backend(pools_honoring_marks=[]))
    for _ in range(4):
        # The autoscaler would order up to a higher minimum, with no pod pending.
        assert (fleet.target(group), fleet.bounds(fleet.group(group))[0]) == (2, 2)
        fleet.order(1, group)
        for _ in range(30):  # its back-off
            fleet.run(10, step=10)
            machines.progress()
            if failed := [fake_node_ref(e.id) for e in fleet.instances(group) if e.failure]:
                fleet.remove(group, failed, "test").wait(0)
        assert machines.replicas() == 3
