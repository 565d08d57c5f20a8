"""Comparing reads of one group with each other, and with what was written."""

import itertools
import math
from dataclasses import dataclass, replace

from scalebridge.backend import Clock, Group, Instance, InstanceState

_order = itertools.count(1)


@dataclass(frozen=True, slots=True)
class Moment:
    """When a read began. `order` is strict even where the clock ties."""

    order: int
    time: float

    @classmethod
    def now(cls, clock: Clock) -> "Moment":
        return cls(next(_order), clock.monotonic())


@dataclass(frozen=True, slots=True, kw_only=True)
class Expectation:
    """What reads must show of a write. Until `until`, one that does not is taken to be lagging."""

    base: Group
    """The read that the write was built on."""

    until: float = 0.0
    least_target: int = 0
    most_unfilled: float = math.inf
    gone: frozenset[tuple[str, str]] = frozenset()

    def rejects(self, group: Group, began: Moment) -> bool:
        return began.time < self.until and not (
            shows_growth(self.base, self.least_target - self.base.target, group)
            and group.unfilled <= self.most_unfilled
            and self.gone.isdisjoint(live(group))
        )

    def followed_by(self, later: "Expectation") -> "Expectation":
        """Reads can go back past several writes, so each binds as far as later ones allow."""
        base = later.base
        cancelled = max(base.unfilled - later.most_unfilled, 0)
        ordered = max(later.least_target - base.target, 0)
        return replace(
            self,
            least_target=min(self.least_target, int(base.target - cancelled - len(later.gone))),
            most_unfilled=max(self.most_unfilled, base.unfilled + ordered),
        )


def identity(instance: Instance) -> tuple[str, str]:
    # Clouds that ignore case vary it between reads; no other has ids that differ only so.
    return (instance.provider_id.lower() or instance.node_name, instance.uid)


def live(group: Group) -> set[tuple[str, str]]:
    return {identity(i) for i in group.instances if i.state is not InstanceState.DELETING}


def same_machine(named: Instance, found: Instance) -> bool:
    if named.uid and found.uid:
        return named.uid == found.uid
    if named.created_at and found.created_at:
        return named.created_at == found.created_at
    return True


def growth_since(base: Group, group: Group) -> int:
    """The most that may have been added: a machine lost meanwhile can hide a rise."""
    return group.target + len(live(base) - live(group)) - base.target


def shows_growth(base: Group, count: int, group: Group) -> bool:
    """Whether the cloud has certainly taken the order, if only to fail it."""
    return group.target >= base.target + count or group.failure not in (None, base.failure)
