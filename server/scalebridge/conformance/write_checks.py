"""Rules that need machines to be bought. They run in order, and share up to two machines."""

import time
from contextlib import suppress

from scalebridge.conformance.check import Broken, Checks, Skipped, require
from scalebridge.conformance.purchase import Purchase
from scalebridge.conformance.server import CREATING, RUNNING, CallFailed, stand_in
from scalebridge.rpc.generated import externalgrpc_pb2 as pb

CHECKS: Checks[Purchase] = Checks()


def _order_one_more(purchase: Purchase) -> None:
    """A refusal, as for quota, breaks none of the rules that need this order."""
    if purchase.headroom() < 1:
        raise Skipped("the group has no room for another order")
    try:
        purchase.order(1)
    except CallFailed as error:
        raise Skipped(f"nothing could be ordered: {error}") from None


@CHECKS.add("does not count the machines as on their way, and orders them again")
def increase_raises_target(purchase: Purchase) -> None:
    """IncreaseSize answers in time, and the target shows it at once."""
    count = min(2, purchase.room)
    try:
        target, expected = purchase.order(count), purchase.baseline + count
    except CallFailed as error:
        if error.code == "RESOURCE_EXHAUSTED" and purchase.target() == purchase.baseline:
            raise Skipped(f"the cloud has no capacity: {error}") from None
        raise
    require(target == expected, f"the target is {target}, not {expected}")


@CHECKS.add("waits for ever on capacity that it cannot name, which absorbs pending pods")
def increase_lists_instances(purchase: Purchase) -> None:
    """Ordered capacity is listed, as machines or placeholders."""
    if purchase.target() <= purchase.baseline:
        raise Skipped("nothing was bought")
    listed = purchase.wait(
        lambda: len(purchase.listed()) == purchase.target(), purchase.permission.patience
    )
    require(listed, f"the target is {purchase.target()}, with {len(purchase.listed())} instances")


@CHECKS.add("waits out its provision time before it tries another group")
def orders_run_or_fail(purchase: Purchase) -> None:
    """Each ordered instance comes to be running, or reports an error."""

    def undecided() -> int:
        statuses = [each.status for each in purchase.ours()]
        decided = sum(s.instanceState != CREATING or bool(s.errorInfo.errorCode) for s in statuses)
        return purchase.target() - purchase.baseline - decided

    if purchase.target() <= purchase.baseline:
        raise Skipped("nothing was bought")
    timeout = purchase.permission.boot_timeout
    ended = purchase.wait(lambda: undecided() <= 0, timeout)
    require(ended, f"{undecided()} did neither within {timeout:.0f}s")
    if not all(each.status.instanceState for each in purchase.ours()):
        raise Skipped("the instances have no state")
    purchase.boot_time = time.monotonic() - purchase.ordered_at


@CHECKS.add("loses machines that it has not drained, with the pods on them")
def decrease_spares_running_machines(purchase: Purchase) -> None:
    """DecreaseTargetSize never removes a running machine."""
    if purchase.others:
        raise Skipped("a faulty server could take a machine that is not ours; name an empty group")
    running = {each.id for each in purchase.ours() if each.status.instanceState == RUNNING}
    if not running:
        raise Skipped("no machine is running")
    purchase.decrease(purchase.target() - len(running) + 1)
    lost = running - {each.id for each in purchase.listed()}
    require(not lost, f"{sorted(lost)} went")
    require(purchase.target() >= len(running), "the target is below the running machines")


@CHECKS.add("believes the machine gone while it runs on, or sees it replaced, or loses another")
def delete_removes_the_named_instance(purchase: Purchase) -> None:
    """DeleteNodes lowers the target by one, and that instance alone goes."""
    if not (ours := purchase.ours()):
        raise Skipped("no instance was bought")
    victim, expected = ours[0].id, purchase.target() - 1
    spared = purchase.running() - {victim}
    node = stand_in(victim)
    if ours[0].status.instanceState == RUNNING:
        node.ClearField("annotations")
    purchase.delete(ours[0], node)

    def ids() -> set[str]:
        return {each.id for each in purchase.listed()}

    lowered = purchase.wait(lambda: purchase.target() <= expected, purchase.permission.patience)
    require(lowered, f"it answered OK, but the target is still {purchase.target()}")
    purchase.wait(lambda: victim not in ids() or spared - ids(), purchase.lag)
    require(not spared - ids(), f"{sorted(spared - ids())} went, though {victim} was named")
    require(victim not in ids(), f"it answered OK, but {victim} is still listed")
    require(purchase.target() == expected, f"the target is {purchase.target()}, not {expected}")
    purchase.deleted = node


@CHECKS.add("repeats a delete after a timeout, and loses a machine that it never named")
def delete_is_idempotent(purchase: Purchase) -> None:
    """Deleting the same node again changes nothing."""
    if purchase.deleted is None:
        raise Skipped("no delete has succeeded")
    before, running = purchase.target(), purchase.running()
    with suppress(CallFailed):  # a refusal is harmless
        purchase.server.call("NodeGroupDeleteNodes", id=purchase.group_id, nodes=[purchase.deleted])
    changed = purchase.wait(lambda: purchase.target() != before, purchase.glance)
    require(not changed, f"the target went from {before} to {purchase.target()}")
    lost = running - {each.id for each in purchase.listed()}
    require(not lost, f"{sorted(lost)} went")


@CHECKS.add("buys machines each time it tries to cancel some, without end")
def decrease_never_grows(purchase: Purchase) -> None:
    """DecreaseTargetSize takes its negative delta as a decrease."""
    if not purchase.decrease_grows:
        # At the maximum, a server's own bounds check would hide the fault.
        if purchase.headroom() < 2 and purchase.deleted and (ours := purchase.ours()):
            with suppress(Broken):
                purchase.hand_back(ours[0])
        _order_one_more(purchase)
        full = purchase.headroom() < 1
        purchase.cancelled_order = decrease = purchase.decrease(1)
        if full and not decrease.accepted:
            raise Skipped("it was refused, perhaps for the maximum; name a group with room for two")
    require(not purchase.decrease_grows, "a negative delta raised the target")


@CHECKS.add("asks again in every loop and so scales nothing, or loses a machine undrained")
def decrease_cancels_only_the_order(purchase: Purchase) -> None:
    """A decrease that follows an order takes no running machine, and if OK, lowers the target."""
    if (decrease := purchase.cancelled_order) is None or purchase.decrease_grows:
        raise Skipped("no order was cancelled")
    running = {each.id for each in decrease.listed if each.status.instanceState == RUNNING}
    lost = running - {each.id for each in purchase.listed()}
    require(not lost, f"{sorted(lost)} went")
    states = {each.id: each.status.instanceState for each in decrease.listed}
    if not decrease.accepted or CREATING not in states.values():
        raise Skipped("the order was filled, or could not be cancelled any more")

    def changed() -> bool:
        """An order that is filled meanwhile changes the list, and is no fault."""
        now = {each.id: each.status.instanceState for each in purchase.listed()}
        return purchase.target() != decrease.target or now != states

    took = purchase.wait(changed, purchase.permission.patience)
    require(took, f"it answered OK, but the target is still {decrease.target}")


@CHECKS.add("cannot clean up a failed or late order, whose capacity goes on absorbing pending pods")
def delete_cancels_a_creating_instance(purchase: Purchase) -> None:
    """DeleteNodes lowers the target for a creating instance or placeholder, named by its id."""

    def creating() -> list[pb.Instance]:
        return [each for each in purchase.ours() if each.status.instanceState == CREATING]

    if not creating():
        # One at a time from here, so that no more than two machines are ever held.
        for each in purchase.ours()[1:] if purchase.deleted else ():
            with suppress(Broken):
                purchase.hand_back(each)
        if purchase.target() > purchase.baseline + 1:
            raise Skipped("what was bought before has not gone")
        _order_one_more(purchase)
    if not (found := creating()):
        raise Skipped("the order was filled at once")
    victim, before, outcome = found[0], purchase.target(), "it answered OK"
    try:
        purchase.delete(victim)
    except CallFailed as error:
        outcome = str(error)

    def still_creating() -> bool:
        return victim.id in {each.id for each in creating()}

    patience = purchase.permission.patience
    purchase.wait(lambda: purchase.target() < before or not still_creating(), patience)
    if purchase.target() >= before:
        require(not still_creating(), f"{outcome}, and the target is still {before}")
        raise Skipped(f"{victim.id} was filled or replaced meanwhile")


@CHECKS.add("finds a dead server after every restart of its own")
def cleanup_is_harmless(purchase: Purchase) -> None:
    """The server goes on as before after Cleanup."""
    before = purchase.target()
    with suppress(CallFailed):  # the autoscaler ignores the answer
        purchase.server.call("Cleanup")
    purchase.server.call("Refresh")
    require(purchase.target() >= before, f"the target fell from {before} to {purchase.target()}")
