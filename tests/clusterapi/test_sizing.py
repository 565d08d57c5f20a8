"""Growth, Machines on their way, failures, cancelling, rollouts and pauses."""

import pytest

from scalebridge.backend import (
    Conflict,
    InstanceState,
    OutcomeUnknown,
    Rejected,
    Throttled,
    Unavailable,
)
from scalebridge_clusterapi.failures import failure_of
from scalebridge_clusterapi.objects import MachineObject
from tests.clusterapi.crds import OPENSHIFT, V1BETA1, V1BETA2
from tests.clusterapi.link import DELETE, MARK, RESIZE, cancel, grow, no_reply, raising, remove
from tests.clusterapi.memory import error
from tests.clusterapi.standin import NO_STOCK, POOL, condition, provider_id
from tests.support.fleet import SteppedFleet, fake_node_ref

A, B, C, D, E = (f"a-000{n}" for n in range(1, 6))
CREATING, RUNNING, DELETING = InstanceState


def states(backend, machines):
    group = backend.read_group(machines.id)
    return [each.state for each in group.instances], group.unfilled


def test_an_order_is_unfilled_until_its_machine_has_a_provider_id(start, shape):
    machines, backend = start(*shape, size=1)
    grow(backend, machines, 2)
    assert states(backend, machines) == ([RUNNING], 2)
    machines.sync()
    assert states(backend, machines) == ([RUNNING], 2)
    machines.boot(join=False)
    assert states(backend, machines) == ([RUNNING, CREATING, CREATING], 0)
    machines.boot()
    assert states(backend, machines) == ([RUNNING] * 3, 0)


def test_growth_does_not_overwrite_a_change_that_it_has_not_seen(start, shape, link):
    machines, backend = start(*shape, size=1)
    link.before[RESIZE] = lambda: machines.resize(5)
    with pytest.raises(Conflict):
        grow(backend, machines, 1)
    assert machines.replicas() == 5


@pytest.mark.parametrize(
    ("act", "kind"),
    [
        (no_reply, OutcomeUnknown),
        (raising(error(500)), OutcomeUnknown),
        (raising(error(403)), Rejected),
        (raising(error(422, "spec.replicas is invalid")), Rejected),
        (raising(error(429, retry_after=7)), Throttled),
    ],
)
def test_a_failed_write_is_named_and_not_sent_again(start, link, act, kind):
    machines, backend = start()
    link.before[RESIZE] = act
    with pytest.raises(kind):
        grow(backend, machines, 1)
    assert machines.replicas() == 0


def test_a_throttled_read_is_not_repeated_early(start, link, clock):
    _, backend = start(size=1)
    link.before["machines"] = raising(error(429, retry_after=7))
    for _ in range(2):
        with pytest.raises(Throttled):
            backend.list_groups()
    clock.sleep(7)
    assert backend.list_groups()


def test_a_failed_listing_is_no_empty_one(start, link):
    _, backend = start(size=1)
    backend.list_groups()
    for status in (404, 500):
        link.before["machinedeployments"] = raising(error(status))
        with pytest.raises(Unavailable):
            backend.list_groups()


def test_a_stock_out_is_reported_and_its_machines_are_cancelled(start, set_shape):
    machines, backend = start(*set_shape, size=1)
    fleet = SteppedFleet(backend)
    machines.stock = 2
    fleet.order(3, machines.id)
    fleet.write()
    machines.sync()
    machines.boot(join=False)
    fleet.poll()
    failed = {each.id: each.failure for each in fleet.instances(machines.id) if each.failure}
    assert [(each.out_of_capacity, each.message) for each in failed.values()] == [
        (True, NO_STOCK)
    ] * 2

    fleet.remove(machines.id, [fake_node_ref(each) for each in failed], "test").wait(0)
    fleet.write()
    machines.progress()
    assert (machines.names(), machines.replicas()) == ([A, B], 2)


def test_a_failure_is_not_put_on_a_machine_that_may_still_start(start, set_shape):
    machines, backend = start(*set_shape)
    machines.resize(2)
    machines.sync()
    machines.fail(A)
    assert backend.read_group(machines.id).failure is None
    cancel(backend, machines, 1)
    machines.sync()
    assert machines.names() == [B]


@pytest.mark.parametrize("first", ["the node", "the orders"])
def test_openshifts_dead_machines_do_not_wait_for_each_other(start, first):
    machines, backend = start(OPENSHIFT, size=2)
    machines.resize(4)
    machines.sync()
    for name in (C, D):
        machines.fail(name)
    with pytest.raises(Conflict, match=f"the failed Machine {C}"):
        remove(backend, machines, A)
    if first == "the orders":
        cancel(backend, machines, 1)
    else:
        machines.fail(B)
        remove(backend, machines, B)
    assert machines.replicas() == 3
    for _ in range(2):
        machines.sync()
        backend.list_groups()
    assert [name for name in machines.names() if name in (A, B)] == [A, B][
        : 1 + (first != "the node")
    ]


def test_a_machine_fails_as_a_creation_only_if_it_never_was_a_node(start, set_shape):
    machines, backend = start(*set_shape, size=1)
    machines.resize(2)
    machines.sync()
    machines.boot(join=False)
    for name in (A, B):
        machines.fail(name, "no such image")
    node, new = backend.read_group(machines.id).instances
    assert (node.state, node.failure) == (RUNNING, None)
    assert (new.state, new.failure.code) == (CREATING, "InvalidConfiguration")
    assert (new.failure.message, new.failure.out_of_capacity) == ("no such image", False)


@pytest.mark.parametrize(
    ("message", "is_stock_out"),
    [
        ("We currently do not have sufficient p4d.24xlarge capacity in the zone", True),
        ("You have requested more vCPU capacity than your current vCPU limit of 0", True),
        ("VcpuLimitExceeded", True),
        ("Code=ZonalAllocationFailed", True),
        ("it results in exceeding approved standardNCFamily Cores quota", True),
        ("Quota 'NVIDIA_T4_GPUS' exceeded. Limit: 0.0", True),
        ("ZONE_RESOURCE_POOL_EXHAUSTED", True),
        ("No valid host was found", True),
        ("RequestLimitExceeded: Request limit exceeded", False),
        ("Quota exceeded for quota metric 'Queries' and limit 'Queries per minute'", False),
        ("IPAllocationFailed, will retry", False),
        ("waiting for bootstrap data", False),
    ],
)
def test_a_condition_fails_a_machine_only_for_stock_or_quota(start, message, is_stock_out):
    machines, _ = start(size=1)
    conditions = [condition("InfrastructureReady", "False", "NotReady", message)]
    for status in ({"conditions": conditions}, {"v1beta2": {"conditions": conditions}}):
        machine = MachineObject.read(machines.live()[0] | {"status": status}, "it")
        assert bool(failure_of(machine)) == is_stock_out


def test_a_cancellation_takes_only_machines_without_an_instance(start, set_shape):
    machines, backend = start(*set_shape, size=1)
    machines.resize(4)
    machines.sync()
    machines.edit_machine(D, spec={"providerID": provider_id(D)})
    cancel(backend, machines, 2)
    assert backend.read_group(machines.id).target == 2
    machines.progress()
    assert machines.names() == [A, D]


def test_a_cancellation_waits_while_the_controller_may_be_making_machines(start, set_shape):
    machines, backend = start(*set_shape, size=1)
    grow(backend, machines, 2)
    with pytest.raises(Conflict):
        cancel(backend, machines, 2)

    machines.stalled = True
    machines.sync()
    cancel(backend, machines, 2)
    machines.progress()
    assert (machines.names(), machines.replicas()) == ([A], 1)


@pytest.mark.parametrize("sign", ["a Node has its name", "it has an address"])
def test_a_machine_that_may_be_a_node_is_not_cancelled(start, set_shape, sign):
    machines, backend = start(*set_shape)
    machines.resize(2)
    machines.sync()
    if sign == "a Node has its name":
        machines.register(B, "")
    else:
        machines.edit_machine(B, status={"addresses": [{"type": "InternalIP", "address": "::1"}]})
    with pytest.raises(Conflict) as caught:
        cancel(backend, machines, 2)
    assert caught.value.applied == 1
    machines.sync()
    assert machines.names() == [B]


def test_an_overdue_machine_with_an_address_goes_unless_a_node_has_that(start, api, clock):
    machines, backend = start(size=1)
    machines.resize(3)
    machines.sync()
    for name, address in ((B, "10.0.0.2"), (C, "10.0.0.3")):
        status = {"addresses": [{"type": "InternalIP", "address": address}]}
        machines.edit_machine(name, status=status)
    machines.patch(f"/api/v1/nodes/{A}/status", {"status": status})
    clock.sleep(601)
    with pytest.raises(Conflict):
        cancel(backend, machines, 2)
    machines.sync()
    assert machines.names() == [A, C]


def test_a_machine_that_starts_while_it_is_marked_is_not_cancelled(start, set_shape, link):
    machines, backend = start(*set_shape)
    machines.resize(1)
    machines.sync()
    link.before[MARK] = machines.boot
    with pytest.raises(Conflict, match="started after all"):
        cancel(backend, machines, 1)
    assert machines.replicas() == 1


def test_a_cancelled_machine_that_starts_before_its_controller_acts_is_kept(start, set_shape):
    machines, backend = start(*set_shape)
    machines.resize(1)
    machines.sync()
    cancel(backend, machines, 1)
    machines.boot()
    backend.list_groups()
    machines.progress()
    backend.list_groups()
    assert (machines.names(), machines.replicas(), machines.annotations()) == ([A], 1, {})


def test_a_cancelled_machine_that_starts_just_before_it_is_deleted_is_kept(start, set_shape, link):
    machines, backend = start(*set_shape)
    machines.resize(1)
    machines.sync()
    cancel(backend, machines, 1)
    grow(backend, machines, 1)
    machines.sync()
    link.before[DELETE] = machines.boot
    for _ in range(2):
        backend.list_groups()
    assert (link.before, list(machines.instances())) == ({}, [provider_id(A)])


@pytest.mark.parametrize("cause", ["stock-out", "overdue"])
def test_a_pools_order_is_cancelled_only_once_it_has_failed_or_is_overdue(start, clock, cause):
    machines, backend = start(V1BETA2, POOL, size=1)
    grow(backend, machines, 2)
    machines.stalled = True
    machines.sync()
    backend.list_groups()
    with pytest.raises(Conflict):
        cancel(backend, machines, 2)

    if cause == "stock-out":
        failed = condition("InfrastructureReady", "False", "Failed", "SkuNotAvailable")
        machines.edit(status={"conditions": [failed]})
        assert backend.read_group(machines.id).failure.out_of_capacity
    else:
        clock.sleep(600)
    cancel(backend, machines, 2)
    assert machines.replicas() == 1


def test_a_surge_is_not_wanted_capacity(start):
    machines, backend = start(size=2)
    machines.roll_out(surge=1)
    for step, expected in (
        (machines.sync, [RUNNING, RUNNING]),
        (lambda: machines.boot(join=False), [DELETING, RUNNING, CREATING]),
        (machines.boot, [DELETING, RUNNING, RUNNING]),
    ):
        step()
        assert states(backend, machines) == (expected, 0)
    grow(backend, machines, 1)
    assert machines.replicas() == 3


def test_a_deployment_does_not_shrink_until_its_rollout_is_over(start, link):
    machines, backend = start(V1BETA1, size=2)
    machines.roll_out(surge=1)
    machines.progress()
    assert backend.read_group(machines.id).min_size == 2
    with pytest.raises(Rejected, match="is rolling out"):
        remove(backend, machines, B)
    assert not link.steps

    machines.scale_set(0, 0)
    machines.progress()
    assert backend.read_group(machines.id).min_size == 0
    remove(backend, machines, D)
    machines.progress()
    assert machines.names() == [C]


@pytest.mark.parametrize("has_id", [False, True])
def test_a_failed_surge_machine_is_not_offered_for_deletion(start, has_id):
    machines, backend = start(size=2)
    machines.roll_out(surge=1)
    machines.sync()
    if has_id:
        machines.boot(join=False)
    machines.fail(C)
    group = backend.read_group(machines.id)
    assert [each.state for each in group.instances][:2] == [RUNNING, RUNNING]
    assert group.target == 2
    assert not any(each.failure for each in group.instances)


def test_writes_wait_while_a_scale_in_by_others_is_under_way(start, set_shape):
    machines, backend = start(*set_shape, size=3)
    machines.resize(2)
    assert backend.read_group(machines.id).target == 3
    for write in (lambda: grow(backend, machines, 1), lambda: remove(backend, machines, C)):
        with pytest.raises(Conflict):
            write()


@pytest.mark.parametrize(
    ("dialect", "parts"),
    [
        (V1BETA2, {"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}}),
        (V1BETA2, {"status": {"conditions": [condition("Paused", "True")]}}),
        (V1BETA1, {"status": {"v1beta2": {"conditions": [condition("Paused", "True")]}}}),
        (OPENSHIFT, {"status": {"conditions": [condition("Paused", "True")]}}),
    ],
)
def test_a_paused_group_is_served_and_keeps_its_size(start, link, dialect, parts):
    machines, backend = start(dialect, size=2)
    machines.edit(**parts)
    group = backend.read_group(machines.id)
    assert (group.min_size, group.max_size, group.size_limit, group.target) == (2, 2, 2, 2)
    for write in (lambda: grow(backend, machines, 1), lambda: remove(backend, machines, B)):
        with pytest.raises(Rejected, match="is paused"):
            write()
    assert not link.steps
