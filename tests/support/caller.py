"""The autoscaler in a fault schedule. It tells each group's ledger what it asked and heard."""

import json
from typing import NamedTuple

from scalebridge.backend import InstanceState
from scalebridge.fleet.engine.reply import PendingReply
from scalebridge.fleet.model.placeholders import group_of_placeholder
from scalebridge.fleet.model.refusal import Refusal
from tests.support.fleet import fake_node_ref, node_ref
from tests.support.ledger import Call, Ledger

# The autoscaler's calls time out after 5 s.
PATIENCE = 4.0


class Waiting(NamedTuple):
    replica: object
    ledger: Ledger
    call: Call
    reply: PendingReply
    deadline: float


class Caller:
    def __init__(self, run):
        self.run = run
        self.waiting = []
        self.named = set()

    def view(self, group):
        """What its replica says of the group, if that answers."""
        replica = self.run.leader
        if replica.up and group.id in replica.served and group.id in replica.fleet.registry.served:
            replica.fleet.called()
            return replica.fleet.group(group.id)
        return None

    def look(self, group):
        if view := self.view(group):
            group.ledger.shown_failed |= {each.key for each in view.placeholders if each.failure}

    def increase(self, group, delta, patient):
        if before := self.view(group):
            reply = self._ask(lambda fleet: fleet.grow(group.id, delta, "test"))
            after = self.view(group)
            assert after.target == before.target + delta * bool(reply)
            if reply:
                assert after.target <= group.limit
                self._await(group, Call(units=_keys(after) - _keys(before)), reply, patient)

    def decrease(self, group, delta):
        if before := self.view(group):
            reply = self._ask(lambda fleet: fleet.cancel(group.id, delta))
            after = self.view(group)
            assert after.target == before.target - min(abs(delta), len(before.placeholders))
            if reply:
                self._await(group, Call(cancels=_keys(before) - _keys(after)), reply, False)

    def delete(self, group, ids, patient, failed=False):
        view = self.view(group)
        nodes = [
            fake_node_ref(each) if failed or group_of_placeholder(each) else node_ref(each)
            for each in sorted(ids)
        ]
        if reply := self._ask(lambda fleet: fleet.remove(group.id, nodes, "test")):
            # The machine that was listed under the id, not a later one that reuses it.
            listed = {k: m for k, m in view.machines.listed.items() if m.provider_id in ids}
            truth = group.machines()
            machines = {m.uid or truth.get(m.provider_id): key for key, m in listed.items()}
            cancels = frozenset(p.key for p in view.placeholders if p.provider_id(group.id) in ids)
            self.named |= {(m.provider_id, m.uid) for m in listed.values()}
            deleting = frozenset(
                m.uid for m in listed.values() if m.state is InstanceState.DELETING
            )
            call = Call(machines=machines, cancels=cancels, deleting=deleting)
            self._await(group, call, reply, patient)

    def repeat(self, group, patient):
        """Deletes of machines that are listed as live again."""
        view = self.view(group)
        for key, machine in view.machines.listed.items() if view else ():
            live = machine.state is not InstanceState.DELETING and key not in view.being_removed
            if live and (machine.provider_id, machine.uid) in self.named and self.view(group):
                self.delete(group, {machine.provider_id}, patient)

    def collect(self, everything=False, listening=True):
        """Take the answers that have come, and press for those whose deadline has."""
        now = self.run.clock.monotonic()
        for each in list(self.waiting):
            due = everything or now >= each.deadline or each.reply._reply.done()
            if due and each in self.waiting:
                self._hear(each, listening)

    def lose_connection(self, replica):
        for each in [each for each in self.waiting if each.replica is replica]:
            if each.reply._reply.done():
                self._hear(each)
            else:
                self.waiting.remove(each)
                each.ledger.cut_off(each.call)

    def _ask(self, request):
        try:
            return request(self.run.leader.fleet)
        except Refusal as refusal:
            self.run.note(f"  refused: {refusal}")
            return None

    def _await(self, group, call, reply, patient):
        call.replica = self.run.leader
        group.ledger.admitted(call)
        deadline = self.run.clock.monotonic() + PATIENCE
        self.waiting.append(each := Waiting(self.run.leader, group.ledger, call, reply, deadline))
        what = f"+{len(call.units)} -{len(call.cancels)} {sorted(call.machines.values())}"
        self.run.note(f"  {each.replica} admits in {group.id}: {what}")
        if not patient:
            self._hear(each)

    def _hear(self, each, listening=True):
        self.waiting.remove(each)
        refusal = None
        try:
            with self.run.doing(each.replica):
                each.reply.wait(0, 0, lambda: listening)
        except Refusal as error:
            refusal = error
        if not each.replica.alive:
            each.ledger.cut_off(each.call)
        elif refusal:
            self.run.note(f"  refused: {refusal}")
            each.ledger.refuse(each.call, self._is_recorded_unheard(each))
        else:
            self.run.note("  OK")
            self.run.tally["OKs"] += 1
            each.ledger.acknowledged(each.call)

    def _is_recorded_unheard(self, each):
        group_id, call_id = each.ledger.group.id, each.reply._id
        entry = json.loads(self.run.store.stored.text)["groups"].get(group_id, {})
        stored = any(w["id"] == call_id and w["acknowledged"] for w in entry.get("writes", ()))
        known = each.replica.fleet.registry.owned[group_id].state.recorded.writes
        return stored and not any(w.id == call_id and w.acknowledged for w in known)


def _keys(view):
    return frozenset(each.key for each in view.placeholders)
