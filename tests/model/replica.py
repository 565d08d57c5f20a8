"""A process, reduced to the model and its turns at the journal. It has its own clocks."""

import json

from scalebridge.fleet.journal import codec
from scalebridge.fleet.model import events, recording
from scalebridge.fleet.model import step as model
from scalebridge.fleet.model.effects import Reinstated
from scalebridge.fleet.model.instant import Instant
from scalebridge.fleet.model.writes import Growth


class Store:
    """Each group's entry. What one process saved, another gets only as bytes."""

    def __init__(self):
        self.down = False
        self._entries = {}

    def versions(self, name):
        return self._entries[name].versions if name in self._entries else None

    def save(self, name, writer, update, record):
        others = {k: v for k, v in (self.versions(name) or {}).items() if k != writer}
        self._entries[name] = codec.Entry("cloud", {**others, writer: update}, 0.0, record)

    def load(self, name):
        text = "{" + codec.encode_entry(name, self._entries[name]) + "}"
        return codec.decode_entry(json.loads(text)[name]).record


class Replica:
    def __init__(self, run, name):
        self.run, self.name = run, name
        self._epoch = run.random() * 1e6 - run.time
        self._wall = 1.8e9 + run.random() * 40
        self._order = self._updates = 0
        self.called = False
        self.states, self.attempts = {}, {}
        self._versions, self._uncertain = {}, {}
        self._reinstated = {group: [] for group in run.clouds}  # until the journal has that
        for group, cloud in run.clouds.items():
            self._versions[group] = versions = run.store.versions(group)
            restored = versions and events.Superseded(run.store.load(group), self.now())
            polled = events.Polled(run.read(cloud), self.now())
            self.states[group], effects = model.first_state(
                group, name, run.rules[group], polled, restored, self.now()
            )
            run.oracle.hear(self, group, effects)

    def now(self):
        self._order += 1
        time = self.run.time
        return Instant(self._order, time + self._epoch, time + self._wall)

    def apply(self, group, event):
        if self.run.trace is not None:
            self.run.note(f"{self.name} {group} {event}")
        self.states[group], effects = model.step(self.states[group], event, self.now())
        if type(event) is events.Superseded:
            self._reinstated[group].clear()
        if effects:
            for each in effects:
                if type(each) is Reinstated:
                    units = _order_of(self.states[group], each.placeholders)
                    self._reinstated[group].append((units, len(each.placeholders)))
            self.run.oracle.hear(self, group, effects)

    def may_act(self, group):
        state = self.states[group]
        return self.called or state.in_charge or not state.rules.shared_journal

    def load(self, group):
        store = self.run.store
        if store.down or (versions := store.versions(group)) is self._versions[group]:
            return
        self._versions[group] = versions
        if landed := self._uncertain.pop((group, versions.get(self.name)), None):
            self.apply(group, events.Recorded(landed))
        if not (landed and next(reversed(versions)) == self.name):
            self.apply(group, events.Superseded(store.load(group), self.now()))

    def record(self, group):
        run = self.run
        if not (self.may_act(group) and (snapshot := recording.snapshot_of(self.states[group]))):
            return
        if not run.store.down and run.store.versions(group) is not self._versions[group]:
            run.counts["lost updates"] += 1
            self.load(group)
            self.record(group)
            return
        fault = run.store_fault()
        self._updates += 1
        if fault in (None, "lost reply"):
            run.store.save(group, self.name, self._updates, snapshot.record)
            while self._reinstated[group]:
                run.oracle.reinstated(group, *self._reinstated[group].pop(0), self.name)
        if fault is None:
            self._versions[group] = run.store.versions(group)
            self.apply(group, events.Recorded(snapshot))
            return
        self._uncertain[group, self._updates] = snapshot
        run.oracle.not_recorded(group, snapshot, landed=fault == "lost reply")
        if snapshot.is_awaited:
            self.apply(group, events.NotRecorded("the store failed"))

    def tick(self, group):
        self.load(group)
        if self.states[group].writes:
            self.apply(group, events.Tick(journal_up=not self.run.store.down))
        self.record(group)


def _order_of(state, part):
    """The units of the order that this part has just been taken from."""
    orders = [w for w in state.writes.values() if isinstance(w, Growth) and part[-1] in w.taken]
    return [unit.key for unit in (*part, *(orders[0].placeholders if orders else ()))]
