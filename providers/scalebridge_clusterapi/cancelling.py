"""Picks the unfilled capacity that can be withdrawn without costing a machine."""

from collections.abc import Iterable

from scalebridge.backend import Clock
from scalebridge_clusterapi.census import Census
from scalebridge_clusterapi.failures import failure_of, failure_of_pool
from scalebridge_clusterapi.names import POOL
from scalebridge_clusterapi.nodes import Nodes
from scalebridge_clusterapi.objects import MachineObject

# After this long, what has not arrived is no longer taken to be on its way.
_OVERDUE = 600.0
# A set's controller acts within a second or so. After this long, none is about to.
_UNATTENDED = 15.0


class Cancelling:
    def __init__(self, nodes: Nodes, clock: Clock) -> None:
        self._nodes, self._clock = nodes, clock
        self._unchanged: dict[str, tuple[tuple[int, int], float]] = {}

    def note(self, censuses: Iterable[Census]) -> None:
        """Keep track of how long each group has had its replicas and its size."""
        now, unchanged = self._clock.monotonic(), {}
        for each in censuses:
            state, since = self._unchanged.get(each.name, (None, now))
            sizes = each.replicas, each.size
            unchanged[each.name] = sizes, since if state == sizes else now
        self._unchanged = unchanged

    def choose(self, census: Census, count: int) -> tuple[int, list[MachineObject]]:
        """How many Machines that are not made yet, and which that are. It may fall short."""
        if census.unmade and not self._is_stalled(census):
            return 0, []
        unmade = min(count, census.unmade)
        if unmade == count:
            return unmade, []
        idle = [each for each in census.pending if not self._is_booting(census, each)]
        joined = self._nodes.maybe_joined(idle)
        idle.sort(key=lambda each: (bool(failure_of(each)), each.created_at), reverse=True)
        return unmade, [each for each in idle if each.uid not in joined][: count - unmade]

    def _is_stalled(self, census: Census) -> bool:
        """A Machine that is made as the size falls has no mark, so any could go in its place."""
        if census.kind != POOL:
            return census.is_observed or self._unchanged_for(census) >= _UNATTENDED
        overdue = self._unchanged_for(census) >= _OVERDUE
        all_listed = census.scalable.status.replicas <= census.size
        return all_listed and (not census.size or overdue or bool(failure_of_pool(census.scalable)))

    def _unchanged_for(self, census: Census) -> float:
        state, since = self._unchanged.get(census.name, (None, 0))
        return self._clock.monotonic() - since if state == (census.replicas, census.size) else 0

    def _is_booting(self, census: Census, machine: MachineObject) -> bool:
        overdue = self._clock.now() - machine.created_at >= _OVERDUE
        if census.kind == POOL and not failure_of(machine) and (census.machineless or not overdue):
            return True  # a pool makes a Machine only for an instance that exists
        return bool(machine.status.addresses) and not (overdue and self._nodes.visible)
