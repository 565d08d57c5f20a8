"""The model's fault schedules on a cloud without groups, which lets two servers share a name."""

from dataclasses import replace

from scalebridge.backend import Group, OutcomeUnknown, OutOfCapacity, Rejected, Throttled
from tests.model.cloud import MAX, Cloud, machine
from tests.model.oracle import Oracle
from tests.model.schedule import Schedule

_FAULTS = ("refused", "lost request", "lands late", "lost reply")


class ServerCloud(Cloud):
    def __init__(self, name, *, lag, **_):
        self.order_ids, self.evicted = {}, set()
        self.recorded = set()
        """Order ids whose success the journal has taken."""
        super().__init__(name, guarded=True, lag=lag, unfilled=0)

    def changed(self, now):
        self.rises[self.version] = 0
        servers = [
            replace(machine(self.name, number, uid, deleting), order_id=self.order_ids.get(uid, ""))
            for deleting, each in ((False, self.live), (True, self.deleting))
            for number, uid in each.items()
        ]
        bounds = {"min_size": 0, "max_size": MAX}
        group = Group(name=self.name, instances=servers, handle=self.version, **bounds)
        self.history.append((now, group))

    def create(self, order_id, now):
        """Returns whether it replaces one that someone else took away."""
        earlier = {uid for uid, each in self.order_ids.items() if each == order_id}
        assert earlier <= self.evicted, "bought twice"
        assert order_id not in self.recorded, "bought twice, though the first was known"
        self.live[self.uids], self.order_ids[self.uids] = self.uids, order_id
        self.uids, self.size = self.uids + 1, self.size + 1
        self.changed(now)
        return bool(earlier)


class ServerOracle(Oracle):
    def created(self, group, unit, attempt, size):
        books = self.books[group]
        assert size <= attempt.limit, f"bought up to {size}, past the maximum of {attempt.limit}"
        books.readings[0][unit] = books.evictions  # a server has a name, so there is one
        (call := books.ordered[unit]).buyers.add(attempt.process)
        if call.answer == "refused":
            self._bought_for_a_refused_call(call)


class ServerSchedule(Schedule):
    cloud_class, oracle_class, batch_size = ServerCloud, ServerOracle, 2

    def __init__(self, *arguments):
        super().__init__(*arguments)
        for books in self.oracle.books.values():
            books.exact = False  # a server on its way cannot be withdrawn

    def outside_change(self, group):
        cloud = self.clouds[group]
        if cloud.live:
            cloud.evicted.add(cloud.live.pop(self.pick(list(cloud.live))))
            cloud.size -= 1
            self.oracle.books[group].evictions += 1
            cloud.changed(self.time)

    def _call(self, replica, group, attempt):
        assert attempt.call.request.operation != "cancel", "there is nothing to cancel"
        if attempt.call.request.operation == "remove":
            return super()._call(replica, group, attempt)
        attempt.stage, late = "answering", []
        for order_id in attempt.call.order_ids:
            fault = self.pick(_FAULTS) if self._faulty() else None
            self.note(f"create {order_id}: {fault}")
            if fault in (None, "lost reply"):
                self._create(group, order_id, attempt)
            late += [order_id] * (fault == "lands late")
            if fault is None:
                attempt.created |= {order_id}
            elif fault == "refused":
                attempt.error = attempt.error or self.pick((OutOfCapacity, Rejected, Throttled))("")
            else:
                attempt.error = OutcomeUnknown("timeout")
        if late:
            self._land_late(group, replace(attempt, call=attempt.call._replace(order_ids=late)))
        return True

    def _finish(self, replica, group, attempt):
        super()._finish(replica, group, attempt)
        if not replica.states[group].unrecorded:
            self.clouds[group].recorded |= attempt.created

    def _land(self, group, attempt, amount):
        if attempt.call.request.operation == "remove":
            return super()._land(group, attempt, amount)
        for order_id in attempt.call.order_ids:
            self._create(group, order_id, attempt)
        return True

    def _create(self, group, order_id, attempt):
        cloud, (batch, _, number) = self.clouds[group], order_id.rpartition("-")
        self.note(f"lands: {order_id}")
        self.counts["server undone unseen"] += cloud.create(order_id, self.time)
        self.oracle.created(group, (batch, int(number)), attempt, cloud.size)
