"""Tells when a group's description is older than something else that is known.

AWS's reads can trail and go back in time, and its writes take no condition. The core sets aside a
read that lacks one of our writes. This covers what AWS and other writers have done.
"""

import math
import threading
from collections.abc import Sequence

from scalebridge.backend import Clock, Conflict, InstanceState
from scalebridge_aws.activities import LISTING_LAG, Activity
from scalebridge_aws.asg import AutoScalingGroup

_MEMORY = 300.0


class StaleReadGuard:
    """For each machine of one group, a time by which it had come, and one by which it had gone."""

    def __init__(self, clock: Clock, read_lag: float) -> None:
        self._clock = clock
        self._read_lag = read_lag
        self._lock = threading.Lock()
        self._came: dict[str, float] = {}
        self._went: dict[str, float] = {}
        # When a description first had each machine, which can be well after its launch.
        self._listed_at: dict[str, float] = {}
        # The machines of the last read.
        self._live: frozenset[str] = frozenset()
        # Machines that a read has dropped: they have gone, or that read went back in time.
        self._dropped: dict[str, float] = {}
        self._resized_at, self._resized_to = -math.inf, -1
        # In the first description, with nothing to suggest that they are new.
        self._established: set[str] | None = None

    def observe(self, group: AutoScalingGroup) -> None:
        now = self._clock.monotonic()
        with self._lock:
            if self._established is None:
                self._established = set(group.live)
            for member in group.instances:
                if member.state is InstanceState.DELETING:
                    self._went.setdefault(member.instance_id, now)
                elif member.state:
                    self._came.setdefault(member.instance_id, now)
            for key in self._came.keys() - group.live:
                if self._came[key] + LISTING_LAG <= group.asked_at:
                    del self._came[key]
                    self._went.setdefault(key, now)
            dropped = self._dropped | dict.fromkeys(self._live - group.live, now)
            self._dropped = {key: at for key, at in dropped.items() if now < at + _MEMORY}
            self._live = group.live
            self._went = {key: at for key, at in self._went.items() if now < at + _MEMORY}
            listed_at = dict.fromkeys(group.live, now) | self._listed_at
            self._listed_at = {
                key: at
                for key, at in listed_at.items()
                if key in group.live or key in self._dropped
            }

    def record(self, group: AutoScalingGroup, activities: Sequence[Activity]) -> None:
        now = self._clock.monotonic()
        with self._lock:
            for each in activities:
                age = max(group.seen_at - each.started, 0)
                if self._established and each.is_launch and age < LISTING_LAG + self._read_lag:
                    self._established.discard(each.instance_id)
                if each.instance_id and not each.failed and age < LISTING_LAG:
                    if each.is_launch:
                        self._came.setdefault(each.instance_id, now - age)
                    elif each.is_termination:
                        self._went.setdefault(each.instance_id, now - age)

    def terminated(self, instance_id: str) -> None:
        """A read from before it came counts it as unfilled, which the core cannot tell."""
        with self._lock:
            self._went[instance_id] = self._clock.monotonic()

    def resized(self, size: int) -> None:
        self._resized_at, self._resized_to = self._clock.monotonic(), size

    def has_gone(self, group: AutoScalingGroup, instance_id: str) -> bool:
        """Whether it went so lately that this description may be from before."""
        at = max(each.get(instance_id, -math.inf) for each in (self._went, self._dropped))
        return at + self._read_lag > group.asked_at

    def require_current(self, group: AutoScalingGroup) -> None:
        """A machine that is counted after it has gone would be bought again, or removed again."""
        if gone := [key for key in group.live if self.has_gone(group, key)]:
            raise Conflict(f"AWS does not show the termination of {min(gone)} yet")
        # The core takes any higher size for a newer one, but ours may have overwritten it.
        recent = group.asked_at < self._resized_at + self._read_lag
        if recent and group.desired_capacity > self._resized_to:
            raise Conflict("AWS does not show the last desired capacity that was sent yet")

    def require_room(self, group: AutoScalingGroup, size: int) -> None:
        """The size must also hold the machines that the description leaves out."""
        listed = {member.instance_id for member in group.instances}
        with self._lock:
            hidden = self._came.keys() - listed - self._went.keys()
        if hidden and len(group.live) + len(hidden) > size:
            raise Conflict(f"AWS is launching {min(hidden)}, and does not list it yet")

    def require_truly_unfilled(self, group: AutoScalingGroup) -> None:
        """An older description counts machines that have since come and gone as unfilled."""
        listed = {member.instance_id for member in group.instances}
        # A size of our own already allows for those that went before it.
        since = self._resized_at if group.desired_capacity == self._resized_to else -math.inf
        with self._lock:
            short_lived = [
                key
                for key, went in self._went.items()
                if went > since
                and key not in listed
                and key not in (self._established or ())
                and self._listed_at.get(key, went) + self._read_lag > group.asked_at
            ]
        if short_lived and group.unfilled:
            raise Conflict(f"AWS does not show the termination of {min(short_lived)} yet")
