"""The oracles for one group: what its callers were told, against what reached its cloud.

A unit is one machine of an order, known by the key of the placeholder that its call got.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

TAKEN_BACK = "an order got no answer, and others took it back before a read showed it"
MISTAKEN = "an order was lost, and a rise by others passed for it"
RAISED_AGAIN = "a cancellation got no answer, and others raised the size again"
RECORDED = "the store took a refused write and did not say so, and another process sent it"
CAME_BACK_LATE = "a machine was named while it was listed as deleting, which had failed by then"
ROLLED_BACK = "an order that the cloud had rolled back was still wanted, and went with the next"


@dataclass(eq=False)
class Call:
    """One that was admitted. Until it is refused, what it asks for may happen."""

    units: frozenset = frozenset()

    machines: dict = field(default_factory=dict)
    """To remove: {uid: the key that the logs know it by}."""

    cancels: frozenset = frozenset()

    deleting: frozenset = frozenset()
    """Those of `machines` that were listed as deleting already."""

    replica: object = None


class Ledger:
    def __init__(self, run, group):
        self.run, self.group = run, group
        self.calls = []
        self.known, self.may_go = set(), set()
        self.ordered, self.promised, self.refused = set(), set(), set()
        self.reached, self.shown_failed, self.orphaned = set(), set(), set()
        self.to_remove = {}
        self.refused_but_recorded = []
        self.withdrawn = self.rolled_back = 0

        self.sent = {}
        """For each unit's latest request: the rise that its read lacked, `len(changes)`, and
        `unowed`."""

        self.unowed = 0
        """How far requests have raised the size whose calls never heard OK."""

        self.landed = {}
        """When the request began by which each unit raised the size."""

        self.changes = []
        """What others did to the size: (when, by how much)."""

        self.unanswered_cancellations = []

    # Calls

    def admitted(self, call):
        self.calls.append(call)
        self.ordered |= call.units
        self.to_remove |= {(call, uid): key for uid, key in call.machines.items()}

    def acknowledged(self, call):
        self.promised |= call.units

    def cut_off(self, call):
        """Its caller heard nothing, so it is owed nothing."""
        self.orphaned |= call.units - self.promised
        self.to_remove = {each: key for each, key in self.to_remove.items() if each[0] is not call}

    def refuse(self, call, recorded):
        """`recorded`: the journal has it as acknowledged, and its process could not learn that."""
        assert not call.units & self.reached, "a refused call has bought"
        self.no_machine_goes_unless_named()
        self.refused_but_recorded += [call] * recorded
        self.calls.remove(call)
        self.refused |= call.units
        self.cut_off(call)

    def removal_failed(self, keys):
        self.to_remove = {each: key for each, key in self.to_remove.items() if key not in keys}

    # The cloud

    def by_others(self, since, sign):
        """How far others have moved the size that way, as far back as a read then could show."""
        since -= self.group.world.longest_lag
        return sum(max(change * sign, 0) for at, change in self.changes if at >= since)

    def sending(self, replica, attempt, machines):
        units = attempt.units
        unseen = min(self.group.size() - attempt.request.target, self.by_others(-math.inf, 1))
        attempt.sent_before = {unit: self.sent[unit] for unit in units & self.sent.keys()}
        self.sent |= dict.fromkeys(units, (max(unseen, 0), len(self.changes), self.unowed))
        # Its caller could not be told whether the store has it.
        for call in list(self.refused_but_recorded):
            if call.replica is not replica and (call.units & units or machines & {*call.machines}):
                self.run.excuse(1, {RECORDED: 1})
                self.refused_but_recorded.remove(call)
                # Its own process may yet take the order back, as it told its caller.
                self.calls.append(replace(call, cancels=call.units))
                self.refused -= call.units

    def never_recorded(self, attempt):
        """It was only planned, so its units' latest request is still the one before."""
        self.sent |= attempt.sent_before

    def resized(self, attempt, change, **allowances):
        """The cloud took a size of ours. Each unit may raise it once, or lower it once."""
        units, request = attempt.units, attempt.request
        assert request, "a size was written that the core had not planned"
        assert not units & self.refused, "a refused call has bought"
        assert units <= self.ordered, "bought what no call has ordered"
        self.reached |= units
        if change > 0:
            assert self.group.size() <= self.group.limit, "written above the maximum"
            again = units & self.landed.keys()
            undone = min((self.by_others(self.landed[unit], -1) for unit in again), default=0)
            allowances[TAKEN_BACK] = len(again) if undone >= len(again) else 0
            excess = change - len(units - again)
            self.rolled_back -= (owed := min(self.rolled_back, max(excess, 0)))
            left = self.run.excuse(excess, {ROLLED_BACK: owed} | allowances)
            assert not left, f"bought {change} for an order of {len(units - again)}"
            self.landed |= dict.fromkeys(units, attempt.began)
            self.unowed += len(units & self.orphaned)
        elif change < 0 and request.operation == "cancel":
            # What it overwrote of a rise by others is not ours to count.
            overwritten = min(self.by_others(attempt.began, 1), max(-change - request.amount, 0))
            self._withdrew(-change - overwritten)
            self.unanswered_cancellations.append(attempt)

    def reinstated(self, units):
        """It counts as a cancellation and a rise, so neither may reach the cloud as well."""
        assert not units & self.refused, "a refused call has bought"
        self.run.tally["reinstated orders"] += 1
        self._withdrew(len(units))
        self.reached |= units
        self.landed |= dict.fromkeys(units, self.run.clock.monotonic())

    def _withdrew(self, count):
        self.withdrawn += count
        excess = self.withdrawn - sum(len(call.cancels) for call in self.calls)
        earlier = [each.began for each in self.unanswered_cancellations]
        raised = self.by_others(min(earlier), 1) if earlier else 0
        left = self.run.excuse(excess, {RAISED_AGAIN: raised})
        assert not left, "more was withdrawn than was cancelled"
        self.withdrawn -= max(excess, 0)

    def answered(self, attempt):
        """Its process has heard that the cloud took it, and the journal has that."""
        if attempt in self.unanswered_cancellations:
            self.unanswered_cancellations.remove(attempt)

    # Checks

    def no_machine_goes_unless_named(self):
        present = set(self.group.machines().values())
        if gone := self.known - present - self.may_go:
            lost = gone.difference(*(call.machines for call in self.calls))
            assert not lost, f"lost without being named: {sorted(lost)}"
        self.known = present
        self.to_remove = {each: key for each, key in self.to_remove.items() if each[1] in present}

    def owed(self):
        """Acknowledged units that have not reached the cloud, failed or been cancelled."""
        owed = self.promised - self.reached - self.shown_failed
        return owed and owed.difference(*(call.cancels for call in self.calls))

    def forgotten(self, units):
        """No process and no journal has these any more."""
        for sent, count in Counter(self.sent.get(unit) for unit in units).items():
            unseen, since, unowed = sent or (0, len(self.changes), self.unowed)
            risen = unseen + sum(max(change, 0) for _, change in self.changes[since:])
            risen += self.unowed - unowed  # its machine stands in for the one that was lost
            left = self.run.excuse(count, {MISTAKEN: risen})
            assert not left, "an acknowledged order neither reached the cloud nor showed as failed"
        self.promised -= units

    def every_ok_was_kept(self):
        self.forgotten(self.owed())
        late = [uid for call, uid in self.to_remove if uid in call.deleting]
        self.run.excuse(len(late), {CAME_BACK_LATE: len(late)})
        self.to_remove = {e: key for e, key in self.to_remove.items() if e[1] not in e[0].deleting}
        kept = sorted(self.to_remove.values())
        assert not kept, f"an acknowledged removal neither reached the cloud nor failed: {kept}"
