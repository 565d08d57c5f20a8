"""What the autoscaler is told of a group. A view is never edited; it is replaced."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from scalebridge.backend import Failure, Instance, InstanceState
from scalebridge.fleet.profile import Profile


@dataclass(frozen=True, slots=True)
class Entry:
    """One line of the instance list: a machine or a placeholder."""

    id: str
    state: InstanceState
    failure: Failure | None = None


def tally(entries: Iterable[Entry]) -> dict[str, int]:
    """How many are in each state, with failed creations counted apart."""
    counts = Counter("failed" if entry.failure else entry.state.value for entry in entries)
    return {name: counts[name] for name in ("running", "creating", "deleting", "failed")}


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class GroupView:
    id: str
    backend: str
    profile: Profile
    target: int
    machines: Mapping[str, Instance]
    placeholders: tuple[Entry, ...]

    doomed: frozenset[str]
    """Keys of machines whose removal is under way."""

    last_order: float | None
    """When the newest capacity that is still awaited was ordered."""

    busy: bool
    """Something is coming or going."""

    def entries(self, node_ids: Mapping[str, str]) -> Iterator[Entry]:
        """`node_ids` has the machines known to be nodes, with their Node's spelling of the id."""
        for key, machine in self.machines.items():
            if not machine.provider_id:
                continue
            state = InstanceState.DELETING if key in self.doomed else machine.state
            failure = machine.failure if state is InstanceState.CREATING else None
            if failure and key in node_ids:
                # The autoscaler would delete it without a drain.
                state, failure = InstanceState.RUNNING, None
            yield Entry(node_ids.get(key) or machine.provider_id, state, failure)
        yield from self.placeholders
