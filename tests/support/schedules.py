"""One seeded fault schedule: calls, faults, kills, takeovers and reloads, and then recovery.

Faults strike single HTTP requests, so the cloud's real SDK takes part. Everything runs on one
thread: what other threads, replicas and callers would do meanwhile happens inside the request
in flight.
"""

import heapq
import itertools
import random
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple

from scalebridge.fleet.engine.reporting import report
from scalebridge.fleet.model.effects import Reinstated
from scalebridge.fleet.model.placeholders import group_of_placeholder
from tests.support.caller import Caller
from tests.support.journal import LOST_REPLY, LOST_REQUEST, RememberingStore
from tests.support.network import KILLS, MODES, Fault, Network
from tests.support.replica import Attempt, Replica
from tests.support.safety import MAX, START
from tests.support.waiting import FakeClock

STEPS = 22
CROWD = 50
DEEPEST = 3


class AlarmClock(FakeClock):
    def __init__(self):
        super().__init__()
        self.alarms, self._order = [], itertools.count()

    def after(self, seconds, action):
        heapq.heappush(self.alarms, (self._elapsed + seconds, next(self._order), action))

    def sleep(self, seconds):
        end = self._elapsed + seconds
        while self.alarms and self.alarms[0][0] <= end:
            self._elapsed, _, action = heapq.heappop(self.alarms)
            action()
        self._elapsed = end


class Frame(NamedTuple):
    """Whose code is running."""

    replica: Replica
    backend: object
    attempt: Attempt | None


class Schedule:
    def __init__(self, world_class, seed):
        random.seed(seed)  # for the jitter in backends
        self.random = rng = random.Random(seed)
        self.clock = AlarmClock()
        self.trace, self.problems, self.frames = [], [], []
        self.tally, self.excuses = Counter(), Counter()
        self.calm, self.signing_in, self.policies = False, False, ()
        self.crowded = rng.random() < 0.03
        self.bustle = rng.choice([0, 0.05, 0.15])
        self.fragility = rng.choice([0, 0, 0.3])
        count = rng.choice([1, 2])
        self.store = RememberingStore(shared=count > 1 or rng.random() < 0.3)
        self.network, self.caller = Network(self), Caller(self)
        sizes = dict.fromkeys("abc"[: rng.choice([1, 2, 2, 3])], (START, MAX))
        self.world = world_class(self, {"a": (CROWD + 5, CROWD + 10)} if self.crowded else sizes)
        self.groups = list(self.world.groups.values())
        self.focus = self.groups[0]
        for group in self.groups:
            group.record()
        self.clock.sleep(100)
        self.started = [Replica(self, number) for number in range(count)]
        self.replicas, self.leading = list(self.started), 0
        self.tally.update({"with two replicas": count > 1, "with several groups": len(sizes) > 1})

    @property
    def leader(self):
        """The replica that the autoscaler calls."""
        return self.replicas[self.leading]

    @property
    def frame(self):
        return self.frames[-1]

    def note(self, text):
        self.trace.append(f"{self.clock.monotonic():8.2f} {'  ' * len(self.frames)}{text}")

    def play(self):
        try:
            self.revive()
            if self.random.random() < 0.5:
                self.act("lag")
            for step in range(STEPS):
                if self.crowded and step == 4:
                    self.act("crowd")
                if self.random.random() < 0.1:
                    self.hand_over_after_a_write()
                self.act(self.random.choice(_STEPS))
                self.revive()
            self.recover()
        finally:
            for replica in self.started:
                replica.close()
            self.world.close()

    def hand_over_after_a_write(self):
        """What the journal is for. Steps at random would seldom come in this order."""
        for choices in _HANDOVER:
            self.act(self.random.choice(choices))
            self.revive()

    def act(self, name):
        # Mostly the same group, as harm takes several things that come together.
        if self.random.random() < 0.15:
            self.focus = self.random.choice(self.groups)
        self.note(f"{name} {self.focus.id}")
        getattr(self, f"do_{name}")(self.focus)
        self.check()

    def coin(self):
        return self.random.random() < 0.5

    # The oracles

    def check(self):
        if self.problems:
            raise self.problems[0]
        self.caller.collect()
        for replica in self.replicas:
            replica.reads_are_answered()
        for group in self.groups:
            ledger = group.ledger
            ledger.no_machine_goes_unless_named()
            self.caller.look(group)
            if owed := ledger.owed():
                owed = owed.difference(*(each.open_units(group.id) for each in self.replicas))
                ledger.forgotten({unit for unit in owed if unit[0] not in self.store.stored.text})
            # Once no order is left, and no read can bring one back.
            quiet = self.clock.monotonic() > group.history[-1].at + self.world.longest_lag
            if ledger.rolled_back and quiet and not self.frames and self.is_settled(group):
                ledger.rolled_back = 0

    def excuse(self, amount, allowances):
        """Count the excuses that it takes to cover the amount, and return what none covers."""
        for name, allowed in allowances.items():
            if amount > 0 and allowed > 0:
                assert name in self.world.excuses, f"this cloud has no such excuse: {name}"
                self.note(f"  excused: {name}")
                self.excuses[name] += 1
                amount -= allowed
        return max(amount, 0)

    def logged(self, entry):
        """The log is where a removal shows as failed."""
        if not (self.frames and self.frame.replica.alive):
            return
        if entry["event"].endswith("write failed"):
            self.note(f"  {entry['event']} in {entry['group']}: {entry['reason']}")
            self.world.groups[entry["group"]].ledger.removal_failed(entry.get("machines", ()))
        elif entry["event"].startswith("backend raised an unexpected error"):
            self.note(f"  {entry['exc_info']!r}")

    def reported(self, group_id, effect, *others):
        """In place of the engine's `report`, as the log does not name an order's units."""
        if isinstance(effect, Reinstated):
            self.frame.replica.reinstated[group_id] |= {each.key for each in effect.placeholders}
        report(group_id, effect, *others)

    def is_settled(self, group):
        for replica in self.replicas:
            if not (replica.up and group.id in replica.served):
                return False
            managed = replica.fleet.managed(group.id)
            listed = {entry.id for entry in managed.view.entries()}
            agrees = listed == group.machines().keys() and managed.view.target == group.size()
            if managed.state.writes or managed.view.busy or not agrees:
                return False
        return not self.leader.fleet.runtime.outage(self.leader.fleet.managed(group.id))

    # Time and the wire

    @contextmanager
    def doing(self, replica, backend=None, attempt=None):
        self.frames.append(Frame(replica, backend, attempt))
        try:
            yield
        finally:
            self.frames.pop()

    def elapse(self, seconds):
        """Every live process goes on ticking, which gives its heartbeats."""
        end = self.clock.monotonic() + seconds
        while (left := end - self.clock.monotonic()) > 1e-9:
            fleets = [replica.fleet for replica in self.replicas if replica.up]
            sending = any(g.state.send for fleet in fleets for g in fleet.registry.owned.values())
            self.clock.sleep(min(left, 1 if sending or self.caller.waiting else 10))
            with self.reporting():
                if self.leader.up:
                    self.leader.fleet.called()
                for replica in self.replicas:
                    replica.tick()
                self.caller.collect()
            if sending and self.frames and self.frame.attempt and not self.signing_in:
                self.meanwhile(_WHILE_SENDING, 0.3)

    def exchange(self, kind, apply):
        self.tally["requests"] += 1
        replica, _, attempt = self.frame
        if kind in self.world.writes:
            replica.note_request()
            # The moments around a write are few, and are where a kill or a long wait does harm.
            if not self.calm and self.random.random() < self.fragility:
                self.network.faults.append(Fault(self.random.choice(KILLS), (kind,)))
            elif not self.calm and self.random.random() < 0.1:
                self.network.faults.append(Fault(self.random.choice(_LONG_WAITS), (kind,)))
        elif attempt and attempt.request and not self.calm and self.random.random() < 0.1:
            self.network.faults.append(Fault("slow", (kind,)))

        def applied():
            with self.reporting():
                return apply()

        def meanwhile():
            self.meanwhile(_OTHERS if self.signing_in else _MEANWHILE, self.bustle)

        # A sign-in holds a lock that another thread would wait for.
        self.signing_in = kind == "token"
        try:
            return self.network.exchange(replica, self.world, kind, applied, meanwhile)
        finally:
            self.signing_in = False

    def meanwhile(self, choices, chance):
        if not self.calm and len(self.frames) < DEEPEST and self.random.random() < chance:
            with self.reporting():
                self.act(self.random.choice(choices))

    def strikes(self):
        """Whether a kill comes at this save."""
        return not self.calm and self.random.random() < self.fragility / 8

    @contextmanager
    def reporting(self):
        """The service would swallow what is raised inside its request."""
        try:
            yield
        except Exception as problem:
            self.problems.append(problem)
            raise

    # The service

    def revive(self):
        for index, replica in enumerate(self.replicas):
            if not replica.alive:
                if replica is self.leader and len(self.replicas) > 1 and self.coin():
                    self.act("takeover")
                    self.act("repeat")
                self.elapse(self.random.choice([0.5, 0.5, 2, 20]))
                self.replicas[index] = Replica(self, len(self.started))
                self.started.append(self.replicas[index])
                self.tally["restarts"] += 1
                self.note(f"{self.replicas[index]} starts")
            self.replicas[index].start()
            self.check()
            if not (replica.alive or self.calm) and index == self.leading:
                self.act(self.random.choice(["repeat", "repeat", "increase", "write"]))

    def do_write(self, _):
        for replica in self.random.sample(self.replicas, len(self.replicas)):
            replica.write()

    def do_poll(self, _):
        for replica in self.replicas:
            if replica is self.leader or self.coin():
                replica.poll()

    def do_wait(self, group):
        self.elapse(self.random.choice([0.3, 1, 1, 3, 6, 12, 30, 70]))
        self.do_write(group)

    def do_kill(self, _):
        self.random.choice(self.replicas).kill()

    def do_takeover(self, _):
        if len(self.replicas) > 1:
            self.leading = 1 - self.leading
            self.tally["takeovers"] += 1
            self.note(f"  by {self.leader}")

    def do_reload(self, group):
        self.policies = self.random.choice([(), (), [{"match": group.id, "max": group.limit - 2}]])
        for replica in self.replicas:
            if replica.up and (replica is self.leader or self.coin()):
                name = self.random.choice([None, "backend", "backend", "renamed"])
                self.note(f"  {replica}: backend {name}, {self.policies}")
                self.tally["reloads"] += 1
                self.tally["reloads in mid-request"] += any(replica in f for f in self.frames)
                replica.reload(name)
                if self.coin():
                    replica.poll()

    def do_store_fault(self, _):
        self.tally["store faults"] += 1
        if self.random.random() < 0.6:
            count = self.random.choice([1, 1, 2, 3])
            self.store.script += self.random.choices([LOST_REQUEST, LOST_REPLY, None], k=count)
            self.note(f"  {list(self.store.script)}")
        elif not self.store.down:
            self.store.down = True
            self.clock.after(seconds := self.random.choice([1, 5, 15, 40]), self.store_is_up)
            self.note(f"  down for {seconds}s")

    def store_is_up(self):
        self.store.down = False

    # The autoscaler

    def soon(self, group):
        if self.random.random() < 0.8:
            self.do_write(group)

    def do_increase(self, group):
        self.caller.increase(group, self.random.randint(1, 3), patient=self.coin())
        self.soon(group)

    def do_decrease(self, group):
        self.caller.decrease(group, self.random.choice([-9, -2, -1, 1, 2]))
        self.soon(group)

    def listed(self, group):
        view = self.caller.view(group)
        return [entry.id for entry in view.entries()] if view else []

    def do_delete(self, group):
        if ids := self.listed(group):
            picks = set(self.random.choices(ids, k=self.random.randint(1, 3)))
            self.caller.delete(group, picks, patient=self.coin())
            self.soon(group)

    def do_crowd(self, group):
        for each in self.listed(group)[:CROWD]:
            self.caller.delete(group, {each}, patient=True)
        self.do_write(group)

    def do_repeat(self, group):
        self.caller.repeat(group, patient=self.coin())
        self.do_write(group)

    def do_deadline(self, _):
        self.caller.collect(everything=True, listening=self.coin())

    # The cloud, and its other users

    @contextmanager
    def outside(self, group):
        group.ledger.no_machine_goes_unless_named()
        size = group.size()
        yield
        group.ledger.changes.append((self.clock.monotonic(), group.size() - size))
        group.record()
        self.note(f"  {group.id} has size {group.size()}, with {len(group.machines())} machines")

    def do_progress(self, group):
        with self.outside(group):
            group.progress()

    def do_eviction(self, group):
        if machines := list(group.machines().items()):
            provider_id, uid = self.random.choice(machines)
            group.ledger.may_go.add(uid)
            with self.outside(group):
                group.evict(provider_id)
            if self.coin():
                with self.outside(group):
                    group.resize(group.size() + 1)

    def do_resize(self, group):
        before = set(group.machines().values())
        with self.outside(group):
            group.resize(max(1, group.size() + self.random.choice([-2, -1, 1, 1, 3])))
        group.ledger.may_go |= before - set(group.machines().values())

    def do_cloud_fault(self, group):
        fault = self.random.choice(self.world.faults)
        self.note(f"  {fault}")
        with self.outside(group):
            self.world.inject(fault, group)

    def do_lag(self, group):
        self.world.inject("reads lag", group)

    def kinds(self):
        reads, writes = self.world.reads, tuple(self.world.writes)
        one = (self.random.choice(reads + writes),)
        return self.random.choice([writes, writes, reads, reads + writes, one, one])

    def do_fault(self, _):
        mode = self.random.choice(MODES + KILLS + ("misshapen",) * 2)
        self.network.faults.append(Fault(mode, self.kinds(), self.random.choice([0, 0, 1, 2])))

    def do_outage(self, _):
        mode = self.random.choice((*MODES, "misshapen"))
        until = self.clock.monotonic() + self.random.choice([5, 30, 120])
        share = self.random.choice([0.3, 1])
        self.network.faults.append(Fault(mode, self.kinds(), until=until, share=share))

    # Once the faults end

    def recover(self):
        self.note("the faults end")
        self.calm, self.policies, self.world.lags = True, (), {}
        self.network.faults.clear()
        self.store.script.clear()
        self.store_is_up()
        self.world.heal()
        self.revive()
        for replica in self.replicas:
            replica.reload(None)
        self.converge()
        # Doing nothing at all would be safe too.
        group, size = self.focus, self.focus.size()
        if size < group.limit:
            self.caller.increase(group, 1, patient=False)
            self.converge()
            assert len(group.machines()) == size + 1, "an order was not filled"
        for _ in range(3):
            if self.world.leftovers():
                self.elapse(45)
                self.leader.poll()
                self.check()
        assert not self.world.leftovers(), f"left in the cloud: {self.world.leftovers()}"

    def converge(self):
        for turn in range(40):
            # An order that the cloud gave up is cleared only on the replica that lists it.
            if turn >= 6 and turn % 3 == 0:
                self.leading = (self.leading + 1) % len(self.replicas)
            self.do_write(None)
            for group in self.groups:
                self.do_progress(group)
            self.elapse(20)
            for replica in self.replicas:
                replica.poll()
            self.check()
            for group in self.groups:
                self.clear_failures(group, overdue=turn >= 20)
            if not self.clock.alarms and all(map(self.is_settled, self.groups)):
                break
        for group in self.groups:
            for replica in self.replicas:
                assert group.id in replica.served, "it never became ready"
                assert not replica.fleet.managed(group.id).state.writes, "writes are still open"
                listed = {entry.id for entry in replica.fleet.instances(group.id)}
                odd = listed ^ group.machines().keys()
                assert not odd, f"{replica}'s list differs from the cloud's: {sorted(odd)}"
            group.ledger.every_ok_was_kept()

    def clear_failures(self, group, overdue):
        """As the autoscaler does with capacity that failed, or that the cloud never fills."""
        overdue = overdue and group.size() > len(group.machines())
        view = self.caller.view(group)
        if ids := {
            entry.id
            for entry in (view.entries() if view else ())
            if entry.failure or (overdue and group_of_placeholder(entry.id))
        }:
            self.caller.delete(group, ids, patient=False, failed=True)


def _weighted(**weights):
    return [name for name, weight in weights.items() for _ in range(weight)]


_LONG_WAITS = ("slow", "slow", "hang", "hang, applied", "hang, applied late")
_CALLS = _weighted(increase=3, decrease=2, delete=3, deadline=1)
_OTHERS = _weighted(progress=4, eviction=1, resize=2)
_SERVICE = _weighted(poll=4, write=3, reload=1, takeover=2, store_fault=2)
_MEANWHILE = _CALLS + _OTHERS + _SERVICE
_WHILE_SENDING = _CALLS + _SERVICE + _weighted(write=6, kill=1)
_HANDOVER = (
    ("lag", "lag", "poll", "progress"),
    ("increase", "increase", "delete", "delete", "decrease"),
    ("kill", "kill", "takeover", "takeover", "reload"),
    ("increase", "increase", "delete", "decrease", "repeat"),
)
_STEPS = (
    _CALLS * 2
    + _OTHERS
    + _SERVICE
    + _weighted(wait=6, fault=6, outage=2, lag=2, cloud_fault=2, kill=2, repeat=1, reload=1)
)
