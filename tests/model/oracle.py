"""What must hold in every fault schedule of the model. It knows calls and clouds, not phases."""

from dataclasses import dataclass, field
from itertools import combinations

from scalebridge.fleet.model import effects

# What no client can prevent, each with the most that a long run may have per schedule.
FORCED = {
    # The reply was lost, and the new machines were taken away before any read showed them.
    "order undone unseen": 0.0005,
    # The same without groups, where the schedules take servers away seven times as often.
    "server undone unseen": 0.0035,
    # The request was lost, and another writer raised the size by as much.
    "another's rise passed for an order": 0.005,
    # The reply was lost, and another writer raised the size again.
    "another's rise hid a cancellation": 0.001,
    # The store took a record but did not say so, and another process acted on it before the
    # first could take it back.
    "refused, but recorded": 0.01,
}


@dataclass
class Call:
    group: str
    units: frozenset = frozenset()
    uids: frozenset = frozenset()
    cancels: frozenset = frozenset()
    process: str = ""
    answer: str = ""
    buyers: set = field(default_factory=set)
    recorded_unheard: bool = False


@dataclass
class Books:
    """Of one group. A unit is the key of one placeholder of an order."""

    start: int
    ordered: dict = field(default_factory=dict)

    readings: list = field(default_factory=lambda: [{}])
    """Each way to say which units the cloud has sold, with the evictions before each sale.

    The units of one request are alike, so a part that lands may be any of them.
    """

    cancelled: set = field(default_factory=set)
    may_withdraw: int = 0
    withdrawn: int = 0
    named: set = field(default_factory=set)
    removed: set = field(default_factory=set)
    given_up: set = field(default_factory=set)
    shown_failed: set = field(default_factory=set)
    evictions: int = 0
    rises: int = 0
    rises_known: dict = field(default_factory=dict)

    exact: bool = True
    """Nothing has happened that may leave a cancellation without effect."""

    def dropped(self, sold):
        """How many units were cancelled that the cloud never had."""
        return len((self.cancelled & self.ordered.keys()) - sold.keys())


class Oracle:
    def __init__(self, run):
        self._counts = run.counts
        self.calls = {}
        self.books = {name: Books(cloud.size) for name, cloud in run.clouds.items()}

    def asked(self, call_id, call):
        self.calls[call_id] = call
        books = self.books[call.group]
        books.ordered |= dict.fromkeys(call.units, call)
        books.named |= call.uids
        books.cancelled |= call.cancels
        books.may_withdraw += len(call.cancels)

    def hear(self, replica, group, heard):
        books = self.books[group]
        for effect in heard:
            if type(effect) is effects.Reply:
                # One that is refused as it arrives was never entered.
                if call := self.calls.get(effect.call_id):
                    assert not call.answer, "a call was answered twice"
                    call.answer = "refused" if effect.refusal else "ok"
                    write = replica.states[group].writes.get(effect.call_id)
                    assert effect.refusal or not write or write.acknowledged, "an OK was not noted"
                    if effect.refusal and call.recorded_unheard:
                        books.may_withdraw += len(call.units)
                    if effect.refusal and call.buyers:
                        self._bought_for_a_refused_call(call)
            elif type(effect) is effects.WriteFailed:
                if effect.write.operation == "remove":
                    books.given_up |= {each.uid for each in effect.write.machines.values()}
                elif effect.write.operation == "cancel":
                    books.exact = False
                else:
                    self.look(replica, group)

    def look(self, replica, group):
        failed = [each.key for each in replica.states[group].placeholders() if each.failure]
        self.books[group].shown_failed.update(failed)

    def not_recorded(self, group, snapshot, *, landed):
        self.books[group].exact = False
        for call_id in snapshot.promised if landed else ():
            self.calls[call_id].recorded_unheard = True

    def sending(self, group, attempt, rises_known):
        books = self.books[group]
        for unit in attempt.units:
            books.rises_known[unit] = min(rises_known, books.rises_known.get(unit, rises_known))

    def bought(self, group, attempt, amount, size):
        assert size <= attempt.limit, f"bought up to {size}, past the maximum of {attempt.limit}"
        self._sold(group, attempt.units, amount, attempt.process)

    def reinstated(self, group, units, amount, process):
        """It counts as a cancellation and a sale, so neither may reach the cloud as well."""
        self._counts["reinstated"] += 1
        self.withdrew(group, amount)
        self._sold(group, units, amount, process)

    def _sold(self, group, asked, amount, process):
        books = self.books[group]
        readings, repeats = [], []
        for sold in books.readings:
            for units in combinations(asked, amount):
                again = [sold[unit] for unit in units if unit in sold]
                if books.evictions - max(again, default=0) >= len(again):
                    readings.append(sold | dict.fromkeys(units, books.evictions))
                    repeats.append(bool(again))
        assert readings, "bought twice"
        books.readings = readings
        self._counts["order undone unseen"] += all(repeats)
        for unit in asked:
            (call := books.ordered[unit]).buyers.add(process)
            if call.answer == "refused":
                self._bought_for_a_refused_call(call)

    def withdrew(self, group, count):
        books = self.books[group]
        books.withdrawn += count
        asked = books.may_withdraw
        if books.withdrawn > asked:
            assert books.withdrawn <= asked + books.rises, "cancelled more than was asked"
            self._counts["another's rise hid a cancellation"] += 1

    def removed(self, group, uids):
        books = self.books[group]
        assert books.named.issuperset(uids), "lost without being named"
        books.removed.update(uids)

    def every_ok_is_kept(self, group, cloud):
        books = self.books[group]
        calls = [call for call in self.calls.values() if call.group == group]
        promised = [call for call in calls if call.answer == "ok"]
        kept = [uid for call in promised for uid in call.uids - books.given_up if cloud.has(uid)]
        assert not kept, "an acknowledged removal was lost"

        wanted = {unit for call in promised for unit in call.units}
        wanted -= books.cancelled | books.shown_failed
        may_pass = {u for u in wanted if books.rises_known.get(u, books.rises) < books.rises}
        readings = [sold for sold in books.readings if wanted - sold.keys() <= may_pass]
        assert readings, "an acknowledged order was lost"

        # A cancellation that dropped an unsold unit must not take a sold one too.
        most = books.may_withdraw + books.rises
        readings = [sold for sold in readings if books.withdrawn + books.dropped(sold) <= most]
        assert readings, "cancelled more than was asked"
        if books.exact and all(call.answer == "ok" for call in self.calls.values() if call.cancels):
            dropped = len(books.cancelled) - books.withdrawn
            readings = [sold for sold in readings if books.dropped(sold) == dropped]
            assert readings, "an acknowledged cancellation was lost"
            self._counts["exact cancellations"] += bool(books.withdrawn)
        if all(wanted - sold.keys() for sold in readings):
            self._counts["another's rise passed for an order"] += 1

    def _bought_for_a_refused_call(self, call):
        forced = call.recorded_unheard and call.process not in call.buyers
        assert forced, "bought for a call that was refused"
        self._counts["refused, but recorded"] += 1
