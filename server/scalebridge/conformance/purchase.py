"""The machines that the write checks buy, and giving them back."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from scalebridge.conformance.check import Broken
from scalebridge.conformance.server import CREATING, DELETING, CallFailed, Server, stand_in
from scalebridge.rpc.generated import externalgrpc_pb2 as pb


class CannotBuy(Exception):
    """The named group cannot be used, and nothing was bought."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Permission:
    """What the write checks may do."""

    group_id: str

    boot_timeout: float = 900
    """For a machine to start, or to go."""

    patience: float = 15
    """For a write to show in the target."""

    before_delete: Callable[[str], None] = lambda provider_id: None


class Purchase:
    def __init__(self, server: Server, permission: Permission) -> None:
        self.server = server
        self.permission = permission
        self.group_id = group_id = permission.group_id
        self.deleted: pb.ExternalGrpcNode | None = None
        self.decrease_grows = False
        self._order_in_doubt = False
        try:
            groups = {group.id: group for group in server.call("NodeGroups").nodeGroups}
            if group_id not in groups:
                raise CannotBuy(f"the server has no group {group_id!r}")
            self.baseline, listed = server.target(group_id), server.instances(group_id)
        except CallFailed as error:
            raise CannotBuy(f"{group_id} cannot be read: {error}") from None
        self.others = {each.id for each in listed}
        self.room = groups[group_id].maxSize - self.baseline
        if self.room < 1:
            raise CannotBuy(f"{group_id} is at its maximum; name a group with room")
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

    def order(self, count: int) -> None:
        self._order_in_doubt = True
        self.server.call("NodeGroupIncreaseSize", id=self.group_id, delta=count)
        self._order_in_doubt = False

    def decrease(self, count: int) -> None:
        """A refusal is allowed, as there may be nothing left to cancel."""
        before = self.target()
        with suppress(CallFailed):
            self.server.call("NodeGroupDecreaseTargetSize", id=self.group_id, delta=-count)
        self.decrease_grows |= self.wait(lambda: self.target() > before, self.glance)

    def delete(self, node: pb.ExternalGrpcNode) -> None:
        self.permission.before_delete(node.providerID)
        self.server.call("NodeGroupDeleteNodes", id=self.group_id, nodes=[node])

    @property
    def glance(self) -> float:
        """How long to watch for something that must not happen."""
        return self.permission.patience / 7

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
        if self._order_in_doubt:
            time.sleep(self.glance)  # the order may still be on its way
        started = progressed = time.monotonic()
        named: set[str] = set()
        left, error = "in an unknown state", ""
        while time.monotonic() < progressed + self.permission.patience:
            try:
                surplus, ours = self.target() - self.baseline, [each.id for each in self.ours()]
                if surplus <= 0 and not ours:
                    return
                left = f"{surplus} above its first size, with the instances {ours}"
                # Each is named once: a server that is not idempotent would take another machine.
                if surplus > 0 and (fresh := [each for each in ours if each not in named]):
                    self._return(fresh[0])
                    named.add(fresh[0])
                    progressed = time.monotonic()
                    continue
                if surplus > len(ours) and not self.decrease_grows:
                    self.decrease(surplus - len(ours))
                # What cannot be cancelled is awaited and then deleted; so is a slow deletion.
                coming_or_going = surplus != len(ours)
                if coming_or_going and time.monotonic() < started + self.permission.boot_timeout:
                    progressed = time.monotonic()
                self.server.call("Refresh")
            except Broken as failure:
                error = f" ({failure})"
            time.sleep(min(self.glance, 1))
        raise Broken(f"{self.group_id} was left {left}{error}. Remove these by hand")

    def _return(self, instance_id: str) -> None:
        before = self.target()
        self.delete(stand_in(instance_id))
        self.wait(lambda: self.target() < before, self.glance)
