"""Keeps a warming node from the autoscaler, by answering that it has no group.

The machine stays in the target and the instance list, so the autoscaler counts it as on its way
and buys no second one.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from scalebridge.backend import Clock, NodeRef
from scalebridge.fleet.engine.group import ManagedGroup
from scalebridge.fleet.observability.metrics import Metrics
from scalebridge.fleet.templates.spec import GroupSpec

RELEASED = "scalebridge/released"
READY, TIMED_OUT = "ready", "timed-out"
# With no word from the cluster, a hold may be hiding a node that is long ready, and full.
_LONGEST_BLIND_HOLD = 600.0


def timeout_of(group: ManagedGroup) -> float:
    """Always shorter than the provision time, past which the autoscaler backs the group off."""
    spec, limit = group.view.spec, group.provision_time
    wanted = spec.policy.warmup.timeout or max(_as_long_as_it_waits(group.wait), spec.least_warmup)
    return limit * 0.9 if limit and wanted >= limit else wanted


def _as_long_as_it_waits(wait: float) -> float:
    """Less a margin, in which it must see the node's release or taint."""
    return wait - min(wait / 10, 60)


def deadline_of(group: ManagedGroup, key: str | None) -> float:
    """For a node whose machine is not listed yet, go by what is on order."""
    ordered_at = group.view.machines.ordered_at.get(key) if key else group.view.last_order
    return -math.inf if ordered_at is None else ordered_at + timeout_of(group)


@dataclass(slots=True)
class Hold:
    group: ManagedGroup
    node_name: str
    since: float
    release_seen_in: int | None = None


class Holds:
    def __init__(self, metrics: Metrics, clock: Clock, *, timer_only: bool) -> None:
        self.refreshes = 0
        self._clock = clock
        self._timer_only = timer_only
        # Only listed machines get a record, so no caller can make these grow.
        self._holds: dict[str, Hold] = {}
        self._settled: dict[str, Hold] = {}
        self._ended = metrics.group_counter(
            "holds", "Holds that have ended.", outcome=("released", "timed_out", "timer")
        )
        self._durations = metrics.hold_duration

    def may_keep(self, group: ManagedGroup, key: str | None) -> bool:
        """Whether this machine is held, or could still be."""
        if key in self._holds:
            return True
        return group.view.spec.warms_up and self._clock.now() < deadline_of(group, key)

    def keeps(self, group: ManagedGroup, key: str | None, node: NodeRef, gpu_label: str) -> bool:
        """Whether to answer "no group" for this real node."""
        if not self.may_keep(group, key):
            return False
        hold, now = self._holds.get(key or ""), self._clock.now()
        outcome = self._outcome(group, key, node, hold, gpu_label, now)
        if key and not outcome and not hold:
            self._holds[key] = Hold(group, node.name[:253], now)
        elif key and outcome and hold and self._holds.pop(key, None):
            self._ended.labels(group.id, outcome).inc()
            self._durations.labels(group.id).observe(now - hold.since)
            if outcome == "timer":
                self._settled[key] = hold
        return not outcome

    def has(self, key: str) -> bool:
        return key in self._holds

    def ran_out(self, key: str) -> bool:
        """Whether the timer ended its hold, with no word from the cluster."""
        return key in self._settled

    def held(self, group: ManagedGroup) -> dict[str, Hold]:
        now = self._clock.now()
        return {
            key: hold
            for key, hold in self._holds.copy().items()
            if hold.group is group and now < deadline_of(group, key)
        }

    def forget_departed(self, served: Mapping[str, ManagedGroup]) -> None:
        for records in (self._holds, self._settled):
            for key, hold in records.copy().items():
                # An order that is newer than the hold is for another machine with the same id.
                ordered_at = hold.group.view.machines.ordered_at.get(key, math.inf)
                if ordered_at > hold.since + 60 or served.get(hold.group.id) is not hold.group:
                    records.pop(key, None)

    def _outcome(
        self,
        group: ManagedGroup,
        key: str | None,
        node: NodeRef,
        hold: Hold | None,
        gpu_label: str,
        now: float,
    ) -> str:
        """Why the node is not held, or empty if it is."""
        spec = group.view.spec
        # Go by the request, not by our own watch. The autoscaler lists nodes before it asks, so
        # its copy may still lack the devices, and it would count that copy as ready.
        mark = node.annotations.get(RELEASED)
        outcome = "timed_out" if mark == TIMED_OUT else "released"
        # It waits for a labelled node by itself, and from 1.35 one without a group blocks it.
        if gpu_label in node.labels or not spec.warms_up:
            return outcome
        if now >= deadline_of(group, key):
            return outcome if mark else "timer"
        if mark is not None:
            if hold is None or not spec.machine.dra_driver:
                return outcome
            # It lists ResourceSlices before nodes, so only its next loop is sure to have them.
            # With DRA it asks before a loop's Refresh, so that loop begins by the second one.
            if hold.release_seen_in is None:
                hold.release_seen_in = self.refreshes
            return outcome if self.refreshes >= hold.release_seen_in + 2 else ""
        if self._timer_only and (length := _blind_length(spec)) < math.inf:
            over = hold and now >= hold.since + length
            return "timer" if over or key in self._settled else ""
        return ""


def _blind_length(spec: GroupSpec) -> float:
    """How long after the node has joined its hold ends, without the cluster's word."""
    warmup = spec.policy.warmup
    if not spec.has_devices:
        return warmup.settle
    return math.inf if warmup.timeout else max(_LONGEST_BLIND_HOLD, warmup.settle)
