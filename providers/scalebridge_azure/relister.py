"""Keeping VM lists current: only where needed, and with no set waiting for another."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

from scalebridge.backend import BackendError, Context, NotFound, Unavailable
from scalebridge_azure.inventory import Inventory
from scalebridge_azure.resources import ScaleSet
from scalebridge_azure.throttle import Bucket
from scalebridge_azure.tracker import Standing, Tracker

_AT_ONCE = 8
_STAGGER = 0.1
# Replies that come together are parsed together, and the autoscaler's calls queue behind them all.
_HEAD_START = 0.05
_LONGEST_PAUSE = 15.0
# A poll stops waiting once no list has come for this long. It waits longer for a set that was
# never read, because the autoscaler forgets the scale-ups of a group that it is not told of.
_PATIENCE, _FIRST_PATIENCE = 1.5, 8.0
_LONGEST_WAIT = 30.0
_HUNG_AFTER = 60.0
# Lists that are merely old share this many requests a minute, however many sets there are.
_IDLE_PER_MINUTE, _IDLE_BURST = 8, 2


@dataclass(eq=False)
class Watch:
    tracker: Tracker
    tried_at: float = float("-inf")
    error: BackendError | None = None
    """Why the last list failed."""

    failures: int = 0
    reading: bool = False
    awaited: bool = False

    @property
    def untried(self) -> bool:
        return not self.error and self.tracker.listed_at == float("-inf")

    def problem(self, now: float) -> BackendError | None:
        if self.reading and now - max(self.tried_at, self.tracker.listed_at) > _HUNG_AFTER:
            return Unavailable(f"its VMs are still being listed after {_HUNG_AFTER:.0f}s")
        return self.error


class Relister:
    def __init__(self, inventory: Inventory, ttl: float, context: Context) -> None:
        self._inventory, self._ttl, self._context = inventory, ttl, context
        self._idle_budget = Bucket(context.clock, size=_IDLE_BURST, per_minute=_IDLE_PER_MINUTE)
        self._progress = threading.Condition()

    def refresh(self, sets: Sequence[tuple[Watch, ScaleSet]], poll: int) -> None:
        now = self._context.clock.monotonic()
        jobs, aged = [], []
        for watch, scale_set in sets:
            pause = min(2.0 ** min(watch.failures, 10) - 2, _LONGEST_PAUSE)
            if watch.reading or (watch.error and now < watch.tried_at + pause):
                continue
            if watch.error or watch.tracker.out_of_date(scale_set):
                jobs.append((watch, scale_set, True))
            elif now - (seen := max(watch.tried_at, watch.tracker.listed_at)) >= self._ttl:
                aged.append((seen, watch, scale_set))
        for _, watch, scale_set in sorted(aged, key=lambda entry: entry[0]):
            if self._idle_budget.wait():
                break
            self._idle_budget.spend()
            jobs.append((watch, scale_set, False))

        started: list[Watch] = []

        def reading() -> int:
            return sum(watch.reading for watch in started)

        with self._progress:
            for watch, scale_set, needed in jobs:
                # Not a pool: sets that hang would use up its threads.
                head_start = 0 if watch.untried else _HEAD_START
                self._progress.wait_for(lambda: reading() == 0, head_start)
                self._progress.wait_for(lambda: reading() < _AT_ONCE, _STAGGER - head_start)
                watch.reading, watch.awaited, watch.tried_at = True, True, now
                started.append(watch)
                threading.Thread(
                    target=self._relist,
                    args=(watch, scale_set, poll, needed),
                    name=f"azure-list-{scale_set.name}",
                    daemon=True,
                ).start()
            self._wait(started)

    def _wait(self, started: list[Watch]) -> None:
        deadline = self._context.clock.monotonic() + _LONGEST_WAIT
        while pending := [watch for watch in started if watch.reading]:
            new = any(watch.untried for watch in pending)
            patience = _FIRST_PATIENCE if new else _PATIENCE
            if not self._progress.wait(patience) or self._context.clock.monotonic() > deadline:
                break
        for watch in started:
            watch.awaited = False

    def _relist(self, watch: Watch, scale_set: ScaleSet, poll: int, needed: bool) -> None:
        error: BackendError | None = None
        pages, before = 0, watch.tracker.standing()

        def on_page() -> None:
            nonlocal pages
            pages += 1
            if watch.untried:
                with self._progress:
                    self._progress.notify_all()

        try:
            reading = self._inventory.read(scale_set, watch.tracker, on_page)
            watch.tracker.observe(reading, poll=poll)
            if not needed:
                self._idle_budget.spend(pages - 1)
        except NotFound as missing:
            error = Unavailable(str(missing), code=missing.code)  # the set list has the last word
        except BackendError as failed:
            error = failed
        except Exception as bug:
            self._context.log.exception("listing the VMs of scale set %s", scale_set.name)
            error = Unavailable(f"cannot list the VMs of scale set {scale_set.name}: {bug!r}")
        with self._progress:
            # A poll lists a busy set again, so asking for one each time would never pause.
            news = not watch.awaited and (
                watch.error
                or self._context.clock.monotonic() - watch.tried_at > _HUNG_AFTER
                or _reported(before) != _reported(watch.tracker.standing())
            )
            watch.error, watch.reading = error, False
            watch.failures = watch.failures + 1 if error else 0
            self._progress.notify_all()
        if news and not error:
            self._context.refresh()


def _reported(standing: Standing | None) -> object:
    return standing and (standing.instances, standing.unfilled, standing.failure)
