"""The machines that the write checks buy, and giving them back."""

import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from scalebridge.conformance.check import Broken, Skipped
from scalebridge.conformance.server import CREATING, DELETING, RUNNING, CallFailed, Server, stand_in
from scalebridge.rpc.generated import externalgrpc_pb2 as pb

# After these, the server may still be working on the call.
_UNANSWERED = ("DEADLINE_EXCEEDED", "CANCELLED", "UNAVAILABLE")
# A server that replaces what it deletes would otherwise be made to buy machines without end.
_MOST_FRUITLESS_DELETES = 4


class CannotBuy(Exception):
    """The named group cannot be used, and nothing was bought."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Permission:
    """What the write checks may do."""

    group_id: str

    boot_timeout: float = 900
    """For a machine to start."""

    patience: float = 15
    """For a write to show in the target."""

    before_delete: Callable[[str], None] = lambda provider_id: None


@dataclass(frozen=True, slots=True, kw_only=True)
class Decrease:
    """A DecreaseTargetSize call, with the group as it was just before."""

    target: int
    listed: list[pb.Instance]
    accepted: bool


class Purchase:
    def __init__(self, server: Server, permission: Permission) -> None:
        self.server = server
        self.permission = permission
        self.group_id = group_id = permission.group_id
        self.deleted: pb.ExternalGrpcNode | None = None
        self.decrease_grows = False
        self.cancelled_order: Decrease | None = None
        # The target that an order has yet to show, and until when it may.
        self._unseen: tuple[int, float] | None = None
        self._cancelled_at = -math.inf
        self.ordered_at = time.monotonic()
        self.boot_time = 0.0
        """How long the first order took to run."""
        try:
            groups = {group.id: group for group in server.call("NodeGroups").nodeGroups}
            if group_id not in groups:
                raise CannotBuy(f"the server has no group {group_id!r}")
            self.baseline, listed = server.target(group_id), server.instances(group_id)
        except CallFailed as error:
            raise CannotBuy(f"{group_id} cannot be read: {error}") from None
        self.others = {each.id for each in listed}
        self._max_size: int = groups[group_id].maxSize
        self.room = self._max_size - self.baseline
        if self.room < 1:
            raise CannotBuy(f"{group_id} is at its maximum; name a group with room")
        if self.baseline < groups[group_id].minSize:
            raise CannotBuy(f"{group_id} is under its minimum, so it may keep what is bought")
        if len(listed) < self.baseline or any(i.status.instanceState == CREATING for i in listed):
            raise CannotBuy(f"{group_id} is growing, so its new machines could pass for ours")

    def target(self) -> int:
        return self.server.target(self.group_id)

    def listed(self) -> list[pb.Instance]:
        """Instances that are not deleting."""
        return [
            i for i in self.server.instances(self.group_id) if i.status.instanceState != DELETING
        ]

    def ours(self) -> list[pb.Instance]:
        return [each for each in self.listed() if each.id not in self.others]

    def running(self) -> set[str]:
        return {each.id for each in self.listed() if each.status.instanceState == RUNNING}

    def headroom(self) -> int:
        return self._max_size - self.target()

    def order(self, count: int) -> int:
        """Return the target that follows."""
        if self._unseen:
            raise Skipped("an earlier order went wrong, so no more is bought")
        expected = self.target() + count
        self._unseen = expected, time.monotonic() + self.lag
        try:
            self.server.call("NodeGroupIncreaseSize", id=self.group_id, delta=count)
        except CallFailed as error:
            if error.code not in _UNANSWERED:
                self._unseen = expected, time.monotonic() + self.glance
            raise
        if (target := self.target()) >= expected:
            self._unseen = None
        return target

    def decrease(self, count: int) -> Decrease:
        """A refusal is allowed, as there may be nothing left to cancel."""
        target, listed, accepted = self.target(), self.listed(), False
        with suppress(CallFailed):
            self.server.call("NodeGroupDecreaseTargetSize", id=self.group_id, delta=-count)
            accepted = True
            if target > sum(each.status.instanceState != CREATING for each in listed):
                self._cancelled_at = time.monotonic()
        self.decrease_grows |= self.wait(lambda: self.target() > target, self.glance)
        return Decrease(target=target, listed=listed, accepted=accepted)

    def delete(self, instance: pb.Instance, node: pb.ExternalGrpcNode | None = None) -> None:
        try:
            self.permission.before_delete(instance.id)
        except Broken:
            raise
        except Exception as error:  # the caller's own code must not end the giving back
            raise Broken(f"before_delete failed: {error!r}") from error
        nodes = [node or stand_in(instance.id)]
        self.server.call("NodeGroupDeleteNodes", id=self.group_id, nodes=nodes)
        if instance.status.instanceState == CREATING:
            self._cancelled_at = time.monotonic()

    def hand_back(self, instance: pb.Instance) -> bool:
        """Delete it, and tell whether the target fell."""
        before = self.target()
        self.delete(instance)
        return self.wait(lambda: self.target() < before, self.glance)

    def await_cancelled(self) -> None:
        """A cancelled order can still arrive, unlisted until then, if it had begun to boot."""
        time.sleep(max(self._cancelled_at + 1.5 * self.boot_time - time.monotonic(), 0))

    @property
    def glance(self) -> float:
        """How long to watch for something that must not happen."""
        return self.permission.patience / 7

    @property
    def lag(self) -> float:
        """How long a server's cache of its cloud may hide a write."""
        return self.permission.patience * 4

    def wait(self, condition: Callable[[], object], timeout: float) -> bool:
        deadline, pause = time.monotonic() + timeout, 0.05
        while not condition():
            if time.monotonic() >= deadline:
                return False
            time.sleep(pause := min(pause * 1.5, 5, timeout / 5))
            # Many servers read their cloud only when they are refreshed.
            with suppress(CallFailed):
                self.server.call("Refresh")
        return True

    def give_back(self) -> None:
        """Delete new instances down to the first target, and no further. Raise if any is left."""
        started = progressed = time.monotonic()
        named: set[str] = set()
        tries: Counter[str] = Counter()
        fruitless, going_until = 0, started
        left, error = "in an unknown state", ""
        while (now := time.monotonic()) < progressed + self.permission.patience:
            try:
                if self._unseen and now < self._unseen[1]:
                    progressed = now
                target, ours = self.target(), self.ours()
                if self._unseen and (target >= self._unseen[0] or now >= self._unseen[1]):
                    self._unseen = None
                surplus = target - self.baseline
                if surplus <= 0 and not ours:
                    if (
                        not self._unseen
                        and now >= self._cancelled_at + self.permission.patience / 2
                    ):
                        return
                    progressed = now
                left = f"{surplus} above its first size, with the instances {[i.id for i in ours]}"
                # Each is named once: a server that is not idempotent would take another machine.
                fresh = [each for each in ours if each.id not in named]
                if surplus > 0 and fresh and fruitless < _MOST_FRUITLESS_DELETES:
                    # One that is refused must not keep the others from their turn.
                    instance = min(fresh, key=lambda each: tries[each.id])
                    tries[instance.id] += 1
                    try:
                        lowered = self.hand_back(instance)
                    except Broken as failure:
                        error = f" ({failure})"
                    else:
                        named.add(instance.id)
                        fruitless += not lowered
                        progressed = time.monotonic()
                        going_until = progressed + self.lag - self.permission.patience
                        continue
                unfilled = surplus - sum(i.status.instanceState != CREATING for i in ours)
                if unfilled > 0 and not self.decrease_grows:
                    self.decrease(unfilled)
                # What cannot be cancelled is awaited and then deleted; so is a slow deletion.
                coming = unfilled > 0 and not fruitless
                if (coming and now < started + self.permission.boot_timeout) or (
                    surplus < len(ours) and not fresh and now < going_until
                ):
                    progressed = time.monotonic()
                self.server.call("Refresh")
            except Broken as failure:
                error = f" ({failure})"
            time.sleep(min(self.glance, 1))
        raise Broken(f"{self.group_id} was left {left}{error}. Remove these by hand")
