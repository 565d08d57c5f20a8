"""Keeps a warming node from the autoscaler, by answering that it has no group.

The machine stays in the target and the instance list, so the autoscaler counts it as on its way
and buys no second one.
"""

import math
from dataclasses import dataclass

from scalebridge.backend import Clock, NodeRef
from scalebridge.fleet.metrics import Metrics
from scalebridge.fleet.state import GroupState

RELEASED = "scalebridge/released"
READY, TIMED_OUT = "ready", "timed-out"


def timeout_of(state: GroupState) -> float:
    """Always shorter than the provision time, past which the autoscaler backs the group off."""
    wanted, limit = state.view.profile.warmup_timeout, state.provision_time
    return limit * 0.9 if limit and wanted >= limit else wanted


def deadline_of(state: GroupState, key: str | None) -> float:
    """For a node whose machine is not listed yet, go by what is on order."""
    ordered_at = state.roster.ordered_at.get(key) if key else state.view.last_order
    return -math.inf if ordered_at is None else ordered_at + timeout_of(state)


@dataclass(slots=True)
class Hold:
    state: GroupState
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

    def keeps(self, state: GroupState, key: str | None, node: NodeRef, gpu_label: str) -> bool:
        """Whether to answer "no group" for this real node."""
        if not state.view.profile.warms_up and not self._holds:
            return False
        hold, now = self._holds.get(key or ""), self._clock.now()
        outcome = self._outcome(state, key, node, hold, gpu_label, now)
        if key and not outcome and not hold:
            self._holds[key] = Hold(state, node.name[:253], now)
        elif key and outcome and hold and self._holds.pop(key, None):
            self._ended.labels(state.id, outcome).inc()
            self._durations.labels(state.id).observe(now - hold.since)
            if outcome == "timer":
                self._settled[key] = hold
        return not outcome

    def has(self, key: str) -> bool:
        return key in self._holds

    def ran_out(self, key: str) -> bool:
        """Whether the timer ended its hold, with no word from the cluster."""
        return key in self._settled

    def held(self, state: GroupState) -> dict[str, Hold]:
        now = self._clock.now()
        return {
            key: hold
            for key, hold in self._holds.copy().items()
            if hold.state is state and now < deadline_of(state, key)
        }

    def forget_departed(self) -> None:
        for records in (self._holds, self._settled):
            for key, hold in records.copy().items():
                # An order that is newer than the hold is for another machine with the same id.
                if hold.state.roster.ordered_at.get(key, math.inf) > hold.since + 60:
                    records.pop(key, None)

    def _outcome(
        self,
        state: GroupState,
        key: str | None,
        node: NodeRef,
        hold: Hold | None,
        gpu_label: str,
        now: float,
    ) -> str:
        """Why the node is not held, or empty if it is."""
        profile = state.view.profile
        # Go by the request, not by our own watch. The autoscaler lists nodes before it asks, so
        # its copy may still lack the devices, and it would count that copy as ready.
        mark = node.annotations.get(RELEASED)
        outcome = "timed_out" if mark == TIMED_OUT else "released"
        # It waits for a labelled node by itself, and from 1.35 one without a group blocks it.
        if gpu_label in node.labels or not profile.warms_up:
            return outcome
        if now >= deadline_of(state, key):
            return outcome if mark else "timer"
        if mark is not None:
            if hold is None or not profile.machine.dra_driver:
                return outcome
            # It lists ResourceSlices before nodes, so only its next loop is sure to have them.
            # With DRA it asks before a loop's Refresh, so that loop begins by the second one.
            if hold.release_seen_in is None:
                hold.release_seen_in = self.refreshes
            return outcome if self.refreshes >= hold.release_seen_in + 2 else ""
        if self._timer_only and not (profile.devices or profile.machine.dra_driver):
            settled = hold and now >= hold.since + profile.policy.warmup.settle
            return "timer" if settled or key in self._settled else ""
        return ""
