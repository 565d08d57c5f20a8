"""The machines of one group, and what is remembered about them between reads."""

from collections.abc import Collection
from operator import is_

from scalebridge.backend import Group, Instance, InstanceState
from scalebridge.fleet.gateway import Gateway
from scalebridge.fleet.readings import same_machine

_DEPARTED_KEPT = 2000
# The autoscaler repeats a delete within minutes, if at all.
_DEPARTED_FOR = 3600.0


class Roster:
    def __init__(self, gateway: Gateway) -> None:
        self._key = gateway.key
        self.machines: dict[str, Instance] = {}
        # Machines known to be nodes, with their Node's spelling of the provider id. Reads add to
        # it without the lock, so it is edited in place.
        self.node_ids: dict[str, str] = {}
        # Unknown for a machine that was there at the start and has no creation time.
        self.ordered_at: dict[str, float] = {}
        # By the hash of the key, as ids are long and there may be thousands an hour.
        self._departed: dict[int, float] = {}
        # The `_marks` of nodes that left with no deletion, as the read may have left them out.
        self._vanished_nodes: dict[int, float] = {}
        # Goes up when a machine comes or goes, or its age becomes known.
        self.revision = 0

    def update(self, group: Group, now: float | None) -> list[str]:
        """Adopt a read (`now` is None for the first), and return the keys of new machines."""
        if now is not None and (self._departed or self._vanished_nodes):
            self._departed = _recent(self._departed, now)
            self._vanished_nodes = _recent(self._vanished_nodes, now)
        # A backend that caches its lists hands over the very same objects.
        known = self.machines.values()
        if len(known) == len(group.instances) and all(map(is_, known, group.instances)):
            return []
        machines = {self._key(instance): instance for instance in group.instances}
        new = {key: None for key, instance in machines.items() if not self.find(key, instance)}
        gone = self.machines.keys() - machines.keys()
        self._follow_nodes(machines, new, now)
        if now is not None and gone:
            self._departed = _recent(self._departed | dict.fromkeys(map(hash, gone), now), now)
        ordered_at = {
            key: at
            for key, machine in machines.items()
            if (
                at := (machine.created_at or now)
                if key in new
                else (self.ordered_at.get(key) or machine.created_at)
            )
        }
        self.revision += bool(new or gone or ordered_at != self.ordered_at)
        self.machines, self.ordered_at = machines, ordered_at
        return [key for key in new if machines[key].state is not InstanceState.DELETING]

    def has_departed(self, key: str) -> bool:
        """Tells a repeated delete from the delete of a stranger."""
        return hash(key) in self._departed

    def find(self, key: str, named: Instance) -> Instance | None:
        """The current state of that very machine, if it still exists."""
        found = self.machines.get(key)
        return found if found and same_machine(named, found) else None

    def live(self, named: dict[str, Instance]) -> dict[str, Instance]:
        """Those of the named machines that exist and are not deleting."""
        return {
            key: found
            for key, instance in named.items()
            if (found := self.find(key, instance)) and found.state is not InstanceState.DELETING
        }

    def _follow_nodes(
        self, machines: dict[str, Instance], new: Collection[str], now: float | None
    ) -> None:
        """A node that comes back must not pass for a failed creation, which gets no drain."""
        for key in list(self.node_ids):
            if key in new or key not in machines:
                del self.node_ids[key]
                last = self.machines.get(key)
                if now is not None and last and last.state is not InstanceState.DELETING:
                    self._vanished_nodes |= dict.fromkeys(_marks(key, last), now)
        for key in new:
            if any(mark in self._vanished_nodes for mark in _marks(key, machines[key])):
                self.node_ids[key] = machines[key].provider_id


def _marks(key: str, machine: Instance) -> list[int]:
    """What a machine is known by. A read may lack either of the two."""
    known = [each for each in (machine.uid, machine.created_at) if each]
    return [hash((key, each)) for each in known] or [hash(key)]


def _recent(times: dict[int, float], now: float) -> dict[int, float]:
    recent = [(key, at) for key, at in times.items() if now - at < _DEPARTED_FOR]
    return dict(recent[-_DEPARTED_KEPT:])
