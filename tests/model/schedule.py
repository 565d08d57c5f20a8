"""One seeded fault schedule of the pure model: calls, lag, lost replies, kills and two replicas."""

import heapq
import random
from dataclasses import dataclass

from scalebridge.backend import (
    Conflict,
    OutcomeUnknown,
    OutOfCapacity,
    Rejected,
    Throttled,
    Unavailable,
)
from scalebridge.fleet.model import events, plan, recording
from scalebridge.fleet.model.lag import SETTLE_TIME
from scalebridge.fleet.model.retry import due_writes
from scalebridge.fleet.model.writes import Growth, Phase
from tests.model.cloud import Cloud
from tests.model.oracle import Call, Oracle
from tests.model.replica import Replica, Store

STEPS = 16
LONGEST_CALL = 40.0
_REFUSALS = (Conflict, Conflict, Rejected, OutOfCapacity, Throttled, Unavailable)


@dataclass
class Attempt:
    """The engine's way from a fresh read to the answer, which other events may interrupt."""

    process: str
    read: events.ReadForWrite
    stage: str = "read"
    call: plan.Call | None = None
    called_at: float = 0.0
    units: tuple = ()
    limit: int = 0
    error: Exception | None = None
    created: frozenset = frozenset()


class Schedule:
    cloud_class, oracle_class, batch_size = Cloud, Oracle, 0

    def __init__(self, seed, counts, trace=None):
        self._random = random.Random(seed)
        self.random = chance = self._random.random
        self.counts, self.trace = counts, trace
        self.time, self.serial, self.calm = 0.0, 0, False
        self.store, self._late = Store(), []
        self._faults = self.pick((0, 0.25, 0.5))
        self._store_faults = self.pick((0, 0, 0.1))
        self._has_stock = chance() < 0.7
        shared = chance() < 0.7
        self.clouds = {
            name: self.cloud_class(
                name,
                guarded=chance() < 0.3,
                lag=self.pick((0.0, 15.0, 15.0)),
                unfilled=self.pick((0, 0, 2)),
            )
            for name in ("ab" if chance() < 0.3 else "a")
        }
        self._groups = tuple(self.clouds)
        self.rules = {
            name: events.Rules(
                read_lag=cloud.lag, shared_journal=shared, batch_size=self.batch_size
            )
            for name, cloud in self.clouds.items()
        }
        self.oracle = self.oracle_class(self)
        count = 2 if shared and chance() < 0.6 else 1
        self.replicas = [Replica(self, self.new_id("p")) for _ in range(count)]
        self.leader = 0
        for books in self.oracle.books.values():
            books.exact = count == 1 and not self._has_stock
        counts["two replicas"] += count == 2
        counts["two groups"] += len(self.clouds) == 2

    def pick(self, choices):
        return choices[int(self.random() * len(choices))]

    def new_id(self, prefix):
        self.serial += 1
        return f"{prefix}{self.serial}x"

    def note(self, text):
        if self.trace is not None:
            self.trace.append(f"{self.time:7.2f} {text}")

    def read(self, cloud):
        return cloud.read(self.time, self.pick((0, 0.5, 0.99, 0.99)) if not self.calm else 0)

    def store_fault(self):
        if self.store.down:
            return "down"
        if not self.calm and self.random() < self._store_faults:
            self.counts["store faults"] += 1
            return self.pick(("lost request", "lost reply"))
        return None

    def play(self):
        for _ in range(STEPS):
            action = self.pick(_ACTIONS)
            self.note(action.__name__)
            getattr(self, action.__name__)(self.pick(self._groups))
        self.note("the faults end")
        self._converge()

    # The autoscaler

    def _ask(self, group, event, call):
        replica = self.replicas[self.leader]
        replica.called = True
        before = replica.states[group]
        replica.apply(group, event)
        if (after := replica.states[group]) is before:
            return
        write = after.writes.get(event.id)
        if isinstance(write, Growth):
            call.units = frozenset([each.key for each in write.placeholders])
        listed = {each.key for each in after.placeholders()}
        call.cancels = frozenset([p.key for p in before.placeholders() if p.key not in listed])
        call.process = replica.name
        self.oracle.asked(event.id, call)
        self.counts["writes"] += 1
        if self.random() < 0.5:
            replica.apply(group, events.PatienceEnded(event.id))
        if self.random() < 0.9:
            replica.record(group)
        if self.random() < 0.7:
            self._advance(replica, group)

    def grow(self, group):
        self._ask(
            group, events.GrowthAsked(self.new_id("g"), "", self.pick((1, 1, 2, 3))), Call(group)
        )

    def cancel(self, group):
        self._ask(group, events.CancellationAsked(self.new_id("c"), self.pick((1, 2))), Call(group))

    def remove(self, group):
        if listed := list(self.replicas[self.leader].states[group].machines.listed.values()):
            machines = [self.pick(listed) for _ in range(self.pick((1, 1, 3)))]
            nodes = [events.NamedNode(each.provider_id, "node", None, group) for each in machines]
            call = Call(group, uids=frozenset([each.uid for each in machines]))
            self._ask(group, events.RemovalAsked(self.new_id("r"), "", nodes), call)

    def deadline(self, group):
        replica = self.pick(self.replicas)
        for call_id in replica.states[group].callers:
            if self.random() < 0.7:
                replica.apply(group, events.PatienceEnded(call_id))
            else:
                replica.apply(group, events.CallEnding(call_id, "the caller has gone"))
                self.oracle.books[group].exact = False
        replica.record(group)

    def take_over(self, group):
        """The old leader counts as called for a while yet."""
        self.replicas[self.leader].called = self.random() < 0.5
        self.leader = (self.leader + 1) % len(self.replicas)
        self.replicas[self.leader].called = True
        self.counts["takeovers"] += len(self.replicas) - 1
        self.pick((Schedule.grow, Schedule.write, Schedule.remove))(self, group)

    # The service

    def write(self, group):
        self._advance(self.pick(self.replicas), group)

    def poll(self, group):
        replica = self.pick(self.replicas)
        polled = events.Polled(self.read(self.clouds[group]), replica.now())
        if self.random() < 0.3:
            self._advance(replica, group)
        replica.apply(group, polled)

    def reload(self, group):
        self.counts["reloads"] += 1
        bounds = {"min_size": self.pick((None, 1)), "max_size": self.pick((None, 4, 6))}
        self.rules[group] = self.rules[group]._replace(**bounds)
        for replica in self.replicas:
            replica.apply(group, self.rules[group])

    def kill(self, _):
        index = self.leader if self.random() < 0.8 else len(self.replicas) - 1
        dead = self.replicas[index]
        for group, attempt in dead.attempts.items():
            self.counts[f"kills at: {attempt.stage}"] += 1
            if attempt.stage == "calling" and self.random() < 0.6:
                self._land_late(group, attempt)
        known = {g: state.target() for g, state in dead.states.items() if self._is_plain(state)}
        self.replicas = [each for each in self.replicas if each is not dead]
        self._pass_time(self.pick((0.5, 0.5, 3, 30)))
        self.store.down = False  # a process waits for its store
        self.counts["restarts"] += 1
        self.replicas.insert(index, new := Replica(self, self.new_id("p")))
        for group, target in known.items():
            assert new.states[group].target() == target, "a restart changed the target"

    def _is_plain(self, state):
        """Whether nothing but the restart can change its target."""
        books, phases = self.oracle.books[state.id], [w.phase for w in state.writes.values()]
        # A read that went back in time may be hiding a machine that is still to be removed.
        if any(map(self.clouds[state.id].has, books.named)) and phases:
            return False
        alone = len(self.replicas) == 1 and not (books.evictions or books.rises or state.given_up)
        return (
            alone
            and not (phases and set(phases) - {Phase.ACCEPTED})
            and not (recording.snapshot_of(state) or self._late)
        )

    def store_outage(self, _):
        self.store.down = bool(self._store_faults) and not self.store.down
        self.counts["store faults"] += self.store.down

    def wait(self, _):
        self._pass_time(self.pick((0.3, 1, 3, 6, 12, 12, 30)))

    def _pass_time(self, seconds):
        end = self.time + seconds
        while self.time < end:
            sending = any(s.send for r in self.replicas for s in r.states.values())
            until = min(end, self.time + recording.HEARTBEAT) if sending else end
            while self._late and self._late[0][0] <= until:
                self.time, _, group, attempt = heapq.heappop(self._late)
                self._land(group, attempt, attempt.call.request.amount)
            self.time = until
            for replica in self.replicas:
                for group in self._groups:
                    attempt = replica.attempts.get(group)
                    if attempt and attempt.call and until > attempt.called_at + LONGEST_CALL:
                        self._advance(replica, group, whole=True)
                    replica.tick(group)

    def _advance(self, replica, group, whole=False):
        """Take an attempt one stage further, and usually more."""
        while True:
            attempt = replica.attempts.get(group)
            stage = attempt.stage if attempt else None
            if not getattr(self, _STAGES[stage])(replica, group, attempt):
                replica.attempts.pop(group, None)
                return
            if not (whole or self.random() < 0.8):
                return

    def _begin(self, replica, group, _):
        began = replica.now()
        due = due_writes(replica.states[group], began.steady)
        if not (due and replica.may_act(group)) or self.store.down:
            return False
        fails = self._faulty() and self.random() < 0.2
        read = Unavailable("500") if fails else self.read(self.clouds[group])
        event = events.ReadForWrite(due[0].id, read, began, self.new_id("s"))
        replica.attempts[group] = Attempt(replica.name, event)
        return True

    def _plan(self, replica, group, attempt):
        replica.apply(group, attempt.read)
        attempt.stage, state = "planned", replica.states[group]
        attempt.limit = state.bounds[1]
        for write in state.writes.values():
            if isinstance(write, Growth) and write.phase is Phase.RECORDING:
                assert not state.cancelled, "an order goes on top of cancelled capacity"
                attempt.units = tuple([each.key for each in write.placeholders])
                self.oracle.sending(group, attempt, self.clouds[group].rises[state.read.handle])
        return True

    def _record(self, replica, group, attempt):
        replica.record(group)
        attempt.call = plan.cleared_call(replica.states[group], attempt.read.request_id)
        attempt.stage, attempt.called_at = "calling", self.time
        return attempt.call

    def _call(self, replica, group, attempt):
        amount, attempt.stage = attempt.call.request.amount, "answering"
        fault = self.pick(_CLOUD_FAULTS) if self._faulty() else None
        self.note(f"{attempt.call.request}: {fault}")
        if fault == "refused":
            attempt.error = self.pick(_REFUSALS)("no")
        elif fault in ("lost request", "lands late"):
            attempt.error = OutcomeUnknown("timeout")
        elif not self._land(group, attempt, part := amount - (fault == "part" and amount > 1)):
            attempt.error = OutcomeUnknown("reset") if fault == "lost reply" else Conflict("412")
        elif fault == "lost reply":
            attempt.error = OutcomeUnknown("reset")
        elif part < amount:
            attempt.error = self.pick((*_REFUSALS, OutcomeUnknown))("the rest", applied=part)
        if fault == "lands late":
            self._land_late(group, attempt)
        return True

    def _answer(self, replica, group, attempt):
        call = attempt.call
        replica.apply(
            group, events.Answered(call.send_id, call.request, attempt.error, attempt.created)
        )
        attempt.stage = "answered"
        return True

    def _finish(self, replica, group, attempt):
        replica.record(group)
        return False

    def _faulty(self):
        return not self.calm and self.random() < self._faults

    # The cloud

    def _land_late(self, group, attempt):
        self.serial += 1
        at = self.time + self.random() * SETTLE_TIME
        heapq.heappush(self._late, (at, self.serial, group, attempt))

    def _land(self, group, attempt, amount):
        cloud, call = self.clouds[group], attempt.call
        self.note(f"lands: {amount} of {call.request}")
        if call.request.operation == "remove":
            self.oracle.removed(group, cloud.remove(call.instances[:amount], self.time))
            return True
        grows = call.request.operation == "grow"
        if not cloud.resize(call.group, amount if grows else -amount, self.time):
            return False
        if grows:
            self.oracle.bought(group, attempt, amount, cloud.size)
        else:
            self.oracle.withdrew(group, amount)
        return True

    def progress(self, group):
        cloud = self.clouds[group]
        cloud.failed = cloud.failed or (not self._has_stock and self.random() < 0.5)
        cloud.progress(self.time, self.pick((1, 9)) if self._has_stock else 0)

    def outside_change(self, group):
        """Only where writes take a condition. Elsewhere any client would overwrite it."""
        cloud, books = self.clouds[group], self.oracle.books[group]
        if not (cloud.guarded and cloud.live):
            return
        if self.random() < 0.5:
            del cloud.live[self.pick(list(cloud.live))]
            cloud.size, books.evictions = cloud.size - 1, books.evictions + 1
        else:
            cloud.size, books.rises = cloud.size + 1, books.rises + 1
            cloud.rises[cloud.version + 1] = books.rises
        cloud.version, books.exact = cloud.version + 1, False
        cloud.changed(self.time)

    # The end

    def _converge(self):
        self.calm, self.store.down = True, False
        leader = self.replicas[self.leader]
        leader.called = True
        for replica in self.replicas:
            for group in self._groups:
                for call_id in replica.states[group].callers:
                    replica.apply(group, events.PatienceEnded(call_id))
                self._advance(replica, group, whole=True)
        open_groups = self._groups
        for _ in range(60):
            if not (open_groups := [each for each in open_groups if not self._rests(leader, each)]):
                break
            self._pass_time(self.pick((8, 16)))
        assert not open_groups, "the writes never end"
        for group, cloud in self.clouds.items():
            self.oracle.look(leader, group)
            self.oracle.every_ok_is_kept(group, cloud)
            state = leader.states[group]
            assert state.staying() + len(state.unfilled) == cloud.size, "the target is wrong"

    def _rests(self, leader, group):
        cloud = self.clouds[group]
        if cloud.deleting:
            cloud.progress(self.time, 0)
        for replica in self.replicas:
            replica.record(group)
        leader.load(group)
        began = leader.now()
        leader.apply(group, events.Polled(self.read(cloud), began))
        for replica in self.replicas:
            self._advance(replica, group, whole=True)
        states = [
            r.states[group] for r in self.replicas if r is leader or r.states[group].in_charge
        ]
        busy = any(s.open_writes() or s.callers or s.unrecorded for s in states)
        state = leader.states[group]
        current = state.read_at is began and state.read is cloud.history[-1][1]
        return current and not (busy or self._late)


_STAGES = {
    None: "_begin",
    "read": "_plan",
    "planned": "_record",
    "calling": "_call",
    "answering": "_answer",
    "answered": "_finish",
}
_CLOUD_FAULTS = ("refused", "lost request", "lands late", "lost reply", "part")
_WEIGHTS = {
    Schedule.grow: 6,
    Schedule.remove: 3,
    Schedule.cancel: 3,
    Schedule.write: 6,
    Schedule.poll: 2,
    Schedule.wait: 5,
    Schedule.deadline: 1,
    Schedule.take_over: 2,
    Schedule.kill: 3,
    Schedule.reload: 1,
    Schedule.store_outage: 1,
    Schedule.progress: 2,
    Schedule.outside_change: 1,
}
_ACTIONS = [action for action, weight in _WEIGHTS.items() for _ in range(weight)]
