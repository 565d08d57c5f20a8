"""Rules that need machines to be bought. They run in order, and share up to two machines."""

from contextlib import suppress

from scalebridge.conformance.check import Checks, Skipped, require
from scalebridge.conformance.purchase import Purchase
from scalebridge.conformance.server import RUNNING, CallFailed, stand_in

CHECKS: Checks[Purchase] = Checks()


@CHECKS.add("does not count the machines as on their way, and orders them again")
def increase_raises_target(purchase: Purchase) -> None:
    """IncreaseSize answers in time, and the target shows it at once."""
    count = min(2, purchase.room)
    purchase.order(count)
    target, expected = purchase.target(), purchase.baseline + count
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
        decided = sum(s.instanceState == RUNNING or bool(s.errorInfo.errorCode) for s in statuses)
        return purchase.target() - purchase.baseline - decided

    if purchase.target() <= purchase.baseline:
        raise Skipped("nothing was bought")
    timeout = purchase.permission.boot_timeout
    ended = purchase.wait(lambda: undecided() <= 0, timeout)
    require(ended, f"{undecided()} did neither within {timeout:.0f}s")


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
    spared = {i.id for i in purchase.listed() if i.status.instanceState == RUNNING} - {victim}
    node = stand_in(victim)
    if ours[0].status.instanceState == RUNNING:
        node.ClearField("annotations")
    purchase.delete(node)

    def ids() -> set[str]:
        return {each.id for each in purchase.listed()}

    lowered = purchase.wait(lambda: purchase.target() <= expected, purchase.permission.patience)
    require(lowered, f"it answered OK, but the target is still {purchase.target()}")
    purchase.wait(lambda: victim not in ids() or spared - ids(), purchase.permission.boot_timeout)
    require(not spared - ids(), f"{sorted(spared - ids())} went, though {victim} was named")
    require(victim not in ids(), f"it answered OK, but {victim} is still listed")
    require(purchase.target() == expected, f"the target is {purchase.target()}, not {expected}")
    purchase.deleted = node


@CHECKS.add("repeats a delete after a timeout, and loses a machine that it never named")
def delete_is_idempotent(purchase: Purchase) -> None:
    """Deleting the same node again changes nothing."""
    if purchase.deleted is None:
        raise Skipped("no delete has succeeded")
    before = purchase.target()
    with suppress(CallFailed):  # a refusal is harmless
        purchase.server.call("NodeGroupDeleteNodes", id=purchase.group_id, nodes=[purchase.deleted])
    changed = purchase.wait(lambda: purchase.target() != before, purchase.glance)
    require(not changed, f"the target went from {before} to {purchase.target()}")


@CHECKS.add("buys machines each time it tries to cancel some, without end")
def decrease_never_grows(purchase: Purchase) -> None:
    """DecreaseTargetSize takes its negative delta as a decrease."""
    if not purchase.decrease_grows:
        if purchase.target() >= purchase.baseline + purchase.room:
            raise Skipped("the group has no room for another order")
        purchase.order(1)
        purchase.decrease(1)
    require(not purchase.decrease_grows, "a negative delta raised the target")


@CHECKS.add(
    "finds a dead server after every restart of its own",
)
def cleanup_is_harmless(purchase: Purchase) -> None:
    """The server goes on as before after Cleanup."""
    before = purchase.target()
    with suppress(CallFailed):  # the autoscaler ignores the answer
        purchase.server.call("Cleanup")
    purchase.server.call("Refresh")
    require(purchase.target() >= before, f"the target fell from {before} to {purchase.target()}")
