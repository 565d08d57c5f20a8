"""Placeholders: one for each machine that is wanted but does not exist yet.

Without them the autoscaler has nothing to time out or delete, and capacity that never arrives
absorbs pending pods for good.
"""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from scalebridge.backend import Clock, Failure

# Keeps a group's instance list under the 4 MiB that the autoscaler accepts.
MOST_UNFILLED = 20_000

_SCHEME = "scalebridge://"
_MARK = "/unfilled-"


def group_of_placeholder(provider_id: str) -> str | None:
    """The id carries its group, so it still resolves after a restart."""
    if not provider_id.startswith(_SCHEME):
        return None
    return provider_id.removeprefix(_SCHEME).rpartition(_MARK)[0] or None


class Stage(Enum):
    QUEUED = auto()  # not sent yet
    SENT = auto()  # the cloud may or may not have it
    ORDERED = auto()  # the cloud reports it as unfilled
    FAILED = auto()  # the cloud does not have it; kept so that the autoscaler learns why


@dataclass(eq=False, slots=True)
class Slot:
    id: str
    stage: Stage
    ordered_at: float
    failure: Failure | None = None
    cancelled: bool = False


class Slots:
    """One group's placeholders, oldest first."""

    def __init__(self, group_id: str, clock: Clock) -> None:
        self._clock = clock
        self._prefix = f"{_SCHEME}{group_id}{_MARK}"
        self._slots: dict[str, Slot] = {}

    def __iter__(self) -> Iterator[Slot]:
        return iter(self._slots.values())

    def add(self, count: int, stage: Stage) -> list[Slot]:
        now = self._clock.now()
        added = [Slot(self._prefix + uuid.uuid4().hex[-15:], stage, now) for _ in range(count)]
        self._slots.update((slot.id, slot) for slot in added)
        return added

    def wanted(self) -> list[Slot]:
        return [slot for slot in self if not slot.cancelled]

    def to_withdraw(self) -> list[Slot]:
        """Cancelled here, but still on order at the cloud."""
        return [slot for slot in self if slot.cancelled and slot.stage is Stage.ORDERED]

    def drop(self, slots: Iterable[Slot]) -> None:
        for slot in list(slots):
            self._slots.pop(slot.id, None)

    def move(self, slots: Iterable[Slot], stage: Stage, failure: Failure | None = None) -> None:
        for slot in slots:
            slot.stage, slot.failure = stage, failure
        self._sweep()

    def cancel(self, ids: Iterable[str]) -> None:
        for slot_id in ids:
            if slot := self._slots.get(slot_id):
                slot.cancelled = True
        self._sweep()

    def reconcile(self, unfilled: int, arrived: int, failure: Failure | None) -> list[Slot]:
        """Match the slots to a read in which `arrived` machines are new; return those filled."""
        wanted = [slot for slot in self.wanted() if slot.stage is Stage.ORDERED]
        cancelled = self.to_withdraw()
        surplus = len(wanted) + len(cancelled) - unfilled
        filled: list[Slot] = []
        if surplus > 0:
            # A new machine fills the oldest wanted slot. Any further drop is our own
            # cancellation taking effect, or else the cloud giving up.
            filled = (wanted + cancelled)[: min(arrived, surplus)]
            self.drop(filled)
            lost = [s for s in cancelled + wanted if s.id in self._slots][: surplus - len(filled)]
            if failure:
                self.move(lost, Stage.FAILED, failure)
            else:
                self.drop(lost)
        self.add(-surplus, Stage.ORDERED)
        for slot in self:
            if slot.stage is Stage.ORDERED:
                slot.failure = failure
        return filled

    def _sweep(self) -> None:
        self.drop(s for s in self if s.cancelled and s.stage in (Stage.QUEUED, Stage.FAILED))
