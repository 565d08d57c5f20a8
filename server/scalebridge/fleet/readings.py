"""Comparing reads of one group with each other, and with what was written."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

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


@dataclass(frozen=True, slots=True)
class Expectation:
    """Until `until`, a read that does not show the last write is taken to be lagging."""

    shown_by: Callable[[Group], bool]
    until: float

    def rejects(self, group: Group, began: Moment) -> bool:
        return began.time < self.until and not self.shown_by(group)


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
