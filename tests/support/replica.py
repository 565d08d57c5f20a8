"""One process of the service in a fault schedule."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, field

from scalebridge.backend import Context, InstanceState
from scalebridge.fleet.journal import codec
from scalebridge.fleet.journal.store import JournalDown
from scalebridge.fleet.model.placeholders import group_of_placeholder
from scalebridge.fleet.model.writes import Growth, Phase, Removal
from scalebridge.fleet.readiness import START_PATIENCE
from tests.support.fleet import SteppedFleet, fake_node_ref, node_ref
from tests.support.lifetime import EPOCHS, Lifetime

_ON_ITS_WAY = (Phase.RECORDING, Phase.SENT)


@dataclass(eq=False)
class Attempt:
    """One step of a sender: its fresh read, and the write that follows."""

    backend: object
    group: object
    began: float
    request: object = None

    units: frozenset = frozenset()
    """The units of growth that it sends."""

    sent_before: dict = field(default_factory=dict)
    """What the ledger had of those units."""

    basis: object = None
    """The world's record of what the cloud last showed it."""

    last_looks: dict = field(default_factory=dict)
    """For each check that it made directly before writing, the index in `history` that it saw."""


class _Fleet(SteppedFleet):
    def poll(self):
        """The schedule makes even the first, as other things happen during it."""


class Replica(Lifetime):
    """All that it has of any other process is the journal's text."""

    def __init__(self, run, number):
        super().__init__(run.clock, run.store, EPOCHS[number % len(EPOCHS)])
        self.run, self.name = run, f"p{number}"
        self.fleet = None
        self.backend = run.world.backend(Context(clock=self.clock))
        self.polling, self.served = set(), set()
        self.renamed_at = math.inf
        self.reinstated = defaultdict(set)

    def __str__(self):
        return self.name

    @property
    def up(self):
        return self.alive and self.fleet is not None

    def start(self):
        """It waits for a store that is down."""
        if self.alive and not self.fleet:
            try:
                with self.run.doing(self):
                    self.fleet = _Fleet(self.backend, store=self.store, policies=self.run.policies)
            except JournalDown:
                return
            self.poll()

    def kill(self):
        if self.alive:
            self.run.note(f"{self} is killed")
            self.run.caller.lose_connection(self)
            super().kill()

    def close(self):
        self.fleet.close() if self.fleet else self.backend.close()

    def sleep(self, seconds):
        self.run.elapse(seconds)

    def save(self, store, text, revision):
        self.note_request()
        before = store.stored
        try:
            if self.run.strikes():
                if self.run.coin():
                    store.save(text, revision)
                self.kill()
                return None
            self.run.tally["store faults met"] += bool(store.down or store.script)
            return store.save(text, revision)
        finally:
            if store.stored is not before:
                self._enter_reinstated(before, store.stored)

    # What its threads do

    def tick(self):
        if self.up:
            with self.run.doing(self):
                runtime = self.fleet.runtime
                runtime.recorder.step()
                runtime.tick()
                runtime.recorder.step()

    def poll(self):
        for poller in self.fleet.runtime.all_pollers() if self.up else ():
            if poller not in self.polling:
                self.polling.add(poller)
                with self.run.doing(self, poller.backend.backend):
                    poller.poll()
                    self.fleet.runtime.review()
                self.polling.remove(poller)

    def write(self):
        if not self.up:
            return
        run, runtime = self.run, self.fleet.runtime
        with run.doing(self):
            runtime.recorder.step()
        for group in runtime.registry.owned.values():
            backend, truth = group.backend, run.world.groups[group.id]
            if self.alive and (group, backend) not in runtime.sender.attempts:
                attempt = Attempt(backend.backend, truth, run.clock.monotonic())
                runtime.sender.attempts[group, backend] = self.clock.monotonic()
                with run.doing(self, backend.backend, attempt):
                    runtime.sender.attempt(group, backend)
                del runtime.sender.attempts[group, backend]
                if attempt.request and not any(attempt.request.id in t for t in run.store.texts):
                    truth.ledger.never_recorded(attempt)
                sure = not any(guard.quiet for guard in group.state.guards)
                if self.alive and sure and not group.unrecorded:
                    truth.ledger.answered(attempt)

    def reload(self, name):
        """With a name, the backend's entry has changed too."""
        if name:
            if name != self.backend.context.name:
                unanswered = self.fleet.runtime.waiting_for() and self.renamed_at < math.inf
                self.renamed_at = self.renamed_at if unanswered else self.run.clock.monotonic()
            self.backend = self.run.world.backend(Context(name=name, clock=self.clock))
        self.fleet.reload(self.backend, policies=self.run.policies)

    # What the oracles see of it

    def note_request(self):
        """Before a cancellation can take units out of the write."""
        attempt = self.run.frame.attempt
        if attempt and not attempt.request:
            state = self.fleet.registry.owned[attempt.group.id].state
            # After a reload, the send may be that of the old backend's attempt.
            taken = [frame.attempt.request for frame in self.run.frames if frame.attempt]
            if state.send and state.send.own and state.send.request not in taken:
                attempt.request = state.send.request
                attempt.units = _units(state.writes.values(), *_ON_ITS_WAY)
                removals = [w for w in state.writes.values() if isinstance(w, Removal)]
                uids = {
                    each.uid or key
                    for w in removals
                    if w.phase in _ON_ITS_WAY
                    for key, each in w.machines.items()
                }
                attempt.group.ledger.sending(self, attempt, uids)

    def _enter_reinstated(self, before, after):
        """Only what the journal takes counts: another replica's record undoes the rest."""
        for group_id, units in self.reinstated.items():
            if units:
                units &= _stored_units(before, group_id) - self.open_units(group_id)
            if entered := units and units - _stored_units(after, group_id):
                self.run.world.groups[group_id].ledger.reinstated(entered)
                units -= entered

    def open_units(self, group_id):
        group = self.fleet.registry.owned.get(group_id) if self.up else None
        return _units(group.state.writes.values(), *Phase) if group else frozenset()

    def reads_are_answered(self):
        """From its first answer on, also through a reload, and with no request to the cloud."""
        fleet, requests = self.fleet, self.run.tally["requests"]
        if not (self.up and fleet.runtime.env.ready.is_set()):
            return
        listed = {view.id for view in fleet.groups()}
        assert self.served <= listed or self._gave_up_on_rename(), "a group vanished"
        self.served = listed
        for group_id in listed:
            assert not fleet.managed(group_id)._lock._is_owned(), "a call would wait for the cloud"
            entries = list(fleet.instances(group_id))
            counted = [entry for entry in entries if entry.state is not InstanceState.DELETING]
            assert len(counted) == fleet.target(group_id), "the list differs from the target"
            assert len({entry.id for entry in entries}) == len(entries), "an id is listed twice"
            for entry in entries[:1]:
                # A Node for a failed creation that is being removed would rightly save it.
                ref = fake_node_ref if entry.state is InstanceState.DELETING else node_ref
                assert fleet.group_for_node(ref(entry.id)).id == group_id
            for entry in entries[-1:]:
                assert group_of_placeholder(entry.id) in (None, group_id)
        assert self.run.tally["requests"] == requests, "a read went to the cloud"

    def _gave_up_on_rename(self):
        """Until a backend of a new name answers, nothing tells that it has the old one's groups."""
        overdue = self.run.clock.monotonic() >= self.renamed_at + START_PATIENCE
        return overdue and bool(self.fleet.runtime.waiting_for())


def _stored_units(stored, group_id):
    entry = json.loads(stored.text)["groups"].get(group_id)
    return _units(codec.decode_entry(entry).record.writes if entry else (), *Phase)


def _units(writes, *phases):
    growths = [w for w in writes if isinstance(w, Growth) and w.phase in phases]
    return frozenset(each.key for write in growths for each in write.placeholders)
