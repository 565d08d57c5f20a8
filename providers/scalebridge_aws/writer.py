"""The writes. AWS has no compare-and-set, so each one directly follows a read of its group."""

from collections.abc import Sequence

from scalebridge.backend import (
    BackendError,
    Conflict,
    Context,
    NotFound,
    OutcomeUnknown,
    Rejected,
    read_stamp,
)
from scalebridge_aws.activities import Activity, launch_under_way, read_activities
from scalebridge_aws.api import Api
from scalebridge_aws.asg import AutoScalingGroup
from scalebridge_aws.discovery import Discovery
from scalebridge_aws.orders import Orders
from scalebridge_aws.protection import PERMISSION, Protection
from scalebridge_aws.replacements import Replacements
from scalebridge_aws.stale_reads import StaleReadGuard

# A long batch of terminations reads its group again this often.
_FRESH_FOR = 2.0
# After this long it stops, so that the group's other writes can pass.
_LONGEST_BATCH = 5.0


class Writer:
    """Writes to one group."""

    def __init__(
        self,
        api: Api,
        discovery: Discovery,
        group: AutoScalingGroup,
        context: Context,
        read_lag: float,
        request_timeout: float,
    ) -> None:
        self._api = api
        self._discovery = discovery
        self._context = context
        self._clock = context.clock
        self.orders = Orders(group, self._clock, read_lag)
        self.protection = Protection(api, context, read_lag, request_timeout)
        self._guard = StaleReadGuard(self._clock, read_lag)
        self._replacements = Replacements(self._clock)
        self._activities: list[Activity] = []

    def observe(self, group: AutoScalingGroup) -> None:
        self.orders.observe(group)
        self._guard.observe(group)

    def with_replacements(self, group: AutoScalingGroup) -> AutoScalingGroup:
        after_write = self.protection.is_on(group)
        return self._replacements.counted(group, self.orders.activities, after_write=after_write)

    def read_activities(self, group: AutoScalingGroup) -> list[Activity]:
        stamp = read_stamp()
        activities = read_activities(self._api, group, self.orders.since)
        self.orders.record(activities, stamp)
        self._guard.record(group, activities)
        return activities

    def note_activities(self, seen: AutoScalingGroup) -> None:
        """Not a part of the write, as a crash during that leaves its outcome unknown."""
        self._activities = self._activities_for_write(seen, "writing")

    def protect(self, seen: AutoScalingGroup) -> None:
        with self.protection.writing(seen):
            self._guard.require_current(seen)
            self.protection.cover(seen)

    def grow(self, seen: AutoScalingGroup, count: int) -> None:
        with self.protection.writing(seen):
            group, _ = self._protect_and_read(seen)
            size = _size(group) - group.replacing + count
            if size > group.max_size:
                raise Rejected(
                    f"{size} is above the MaxSize of {group.max_size} that it has in AWS"
                )
            self._guard.require_room(group, size + group.replacing)
            self._replacements.growing(group, size)
            with self.orders.placing(group, size):
                self._set_desired(group, size)

    def cancel(self, seen: AutoScalingGroup, count: int) -> None:
        activities = self._activities
        _require_no_launch(seen, activities)
        with self.protection.writing(seen):
            contested = self.protection.is_contested
            self._guard.require_current(seen)
            # Also with nothing to protect, as a read that lags can leave a node out.
            _require_protection(
                self.protection.cover(seen) and self.protection.is_permitted(seen.name)
            )
            group, protected = self._protect_and_read(seen)
            _require_protection(protected)
            if contested or self.protection.is_contested:
                raise Conflict("another replica may be releasing its scale-in protection")
            _require_no_launch(group, activities)
            if group.live != seen.live or count > group.unfilled:
                raise Conflict("AWS is launching a machine for this group")
            wanted = group.desired_capacity - count
            size = max(wanted, group.min_size)
            if size < group.desired_capacity:
                self._guard.require_room(group, size + group.replacing)
                self._set_desired(group, size)
                self.orders.lowered()
        if size > wanted:
            message = f"AWS keeps the desired capacity at its MinSize of {group.min_size}"
            raise Rejected(message, applied=max(group.desired_capacity - size, 0))

    def remove(self, seen: AutoScalingGroup, instance_ids: Sequence[str]) -> None:
        self._guard.require_current(seen)
        with self.protection.writing(seen):
            self._terminate_all(self.with_replacements(seen), instance_ids)

    def release_protection(self, group: AutoScalingGroup) -> None:
        def read() -> AutoScalingGroup | None:
            activities = self._activities_for_write(group, "releasing its scale-in protection")
            latest = self._read(group.name)
            return None if launch_under_way(latest, activities) else latest

        self.protection.release(read)

    def _terminate_all(self, seen: AutoScalingGroup, instance_ids: Sequence[str]) -> None:
        leaving = frozenset(instance_ids)
        protected = self.protection.cover(seen, leaving)
        # Where the desired capacity already leaves a machine out, as after a termination that
        # was counted but not carried out, lowering it again would make AWS pick another victim.
        # So would removing the very machine that AWS is replacing, unless the rest are protected.
        left_out = seen.surplus - (seen.replacing if protected else 0)
        group, done = seen, 0
        deadline = self._clock.monotonic() + _LONGEST_BATCH
        for index, instance_id in enumerate(instance_ids):
            try:
                if done and self._clock.monotonic() > deadline:
                    raise Conflict("a long batch makes way for the group's other writes")
                if self._clock.monotonic() > group.asked_at + _FRESH_FOR:
                    group = self._read(group.name)
                    if not done:  # later reads may show only some of our own terminations
                        self._guard.require_current(group)
                        _require_same_size(seen, group)
                    self.protection.cover(group, leaving)
                if instance_id in group.live and not self._guard.has_gone(group, instance_id):
                    self._terminate(instance_id, decrement=done >= left_out)
                    done += 1
            except BackendError as error:
                error.applied = index
                raise

    def _terminate(self, instance_id: str, *, decrement: bool) -> None:
        try:
            self._api.write(
                "TerminateInstanceInAutoScalingGroup",
                InstanceId=instance_id,
                ShouldDecrementDesiredCapacity=decrement,
            )
        except OutcomeUnknown:
            self._guard.terminated(instance_id)
            raise
        self._guard.terminated(instance_id)
        self.orders.lowered(instance_id)

    def _activities_for_write(self, group: AutoScalingGroup, doing: str) -> list[Activity]:
        """They show a description that lags, and which failures are no fault of a new order.

        A poll's read may have begun before the description, so each write makes its own.
        """
        try:
            return self.read_activities(group)
        except (Rejected, NotFound) as error:  # waiting would not bring them
            self._context.warn_once(
                f"group {group.name}: {doing} without a look at its scaling activities: {error}"
            )
            return []

    def _read(self, name: str) -> AutoScalingGroup:
        group = self._discovery.read(name)
        self._guard.observe(group)
        return self.with_replacements(group)

    def _protect_and_read(self, seen: AutoScalingGroup) -> tuple[AutoScalingGroup, bool]:
        """Protecting takes time, so the read that the size is built on comes after it."""
        self._guard.require_current(seen)
        self.protection.cover(seen)
        group = self._read(seen.name)
        self._guard.require_current(group)
        self._guard.require_truly_unfilled(group)
        _require_same_size(seen, group)
        return group, self.protection.cover(group)

    def _set_desired(self, group: AutoScalingGroup, size: int) -> None:
        self._api.write(
            "SetDesiredCapacity",
            AutoScalingGroupName=group.name,
            DesiredCapacity=size,
            HonorCooldown=False,
        )
        self._guard.resized(size)


def _size(group: AutoScalingGroup) -> int:
    return len(group.live) + group.unfilled


def _require_protection(granted: bool) -> None:
    if not granted:
        message = f"cancelling could cost a node, as {PERMISSION} is not allowed"
        raise Rejected(message, code="NoScaleInProtection")


def _require_no_launch(group: AutoScalingGroup, activities: Sequence[Activity]) -> None:
    """A machine cannot be protected until it is in service, and a hook can hold a node there."""
    in_service = {each.instance_id for each in group.instances if each.in_service}
    if group.live - in_service or launch_under_way(group, activities):
        raise Conflict("AWS is launching a machine for this group")


def _require_same_size(seen: AutoScalingGroup, group: AutoScalingGroup) -> None:
    """The core has checked only `seen` against our writes, and a later read can be older."""
    if _size(group) != _size(seen):
        raise Conflict(f"its size went from {_size(seen)} to {_size(group)} since it was read")
    if group.surplus != seen.surplus:
        raise Conflict("its desired capacity has changed since it was read")
