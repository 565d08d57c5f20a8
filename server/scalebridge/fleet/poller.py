"""Keeps one backend's groups up to date, on a thread of its own."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

import structlog

from scalebridge.backend import (
    BackendError,
    Group,
    Machine,
    NotFound,
    Pacer,
    Throttled,
    Unavailable,
    UnreadableGroup,
)
from scalebridge.backend.context import Relay
from scalebridge.fleet.directory import Directory, DuplicateGroup
from scalebridge.fleet.gateway import Gateway
from scalebridge.fleet.readings import Moment
from scalebridge.fleet.refusal import Code, Refusal, explain
from scalebridge.fleet.state import GroupState
from scalebridge.fleet.writer import Writer

log = structlog.get_logger()

HUNG_AFTER = 60.0
_HUNG = f"it has not answered for over {HUNG_AFTER:.0f}s"
_FIRST_DESCRIPTION_WAIT = 20.0


@dataclass(slots=True)
class Tracked:
    state: GroupState
    writer: Writer
    description: Future[None] | None = None
    described_at: float = -math.inf
    revision: str = ""
    misses: int = 0


class Poller:
    def __init__(
        self,
        gateway: Gateway,
        directory: Directory,
        interval: float,
        new_state: Callable[[Group, Moment, Gateway], GroupState],
        on_poll: Callable[[], None],
    ) -> None:
        self.gateway = gateway
        self.tracked: dict[str, Tracked] = {}
        self.polled_at: float | None = None
        self.duplicates: list[str] = []
        self.unreadable: dict[str, BackendError] = {}
        self._first_descriptions: list[Future[None]] = []
        self._unreadable_polls = 0
        self._directory = directory
        self.interval = interval
        self._new_state = new_state
        self._on_poll = on_poll
        self._context = gateway.backend.context
        self._clock = self._context.clock
        if isinstance(self._context.refresh, Relay):
            self._context.refresh.target = self._refresh
        self._error: BackendError | None = None
        self._failures = 0
        self._polling_since: float | None = None
        self._hang_reported: float | None = None
        self._describers = ThreadPoolExecutor(4, f"describe {gateway.name}")
        self._wanted = threading.Event()
        self._stopped = threading.Event()
        self._started = False

    def start(self) -> None:
        self._started = True
        for tracked in self.tracked.values():
            tracked.writer.start()
        threading.Thread(target=self._run, name=f"poll {self.gateway.name}", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._wanted.set()
        self._describers.shutdown(wait=False, cancel_futures=True)

    def nudge(self) -> None:
        """A Refresh comes every few seconds, and must not set the pace of cloud requests."""
        if self._polling_since is None and self.age() > self.interval / 2:
            self._wanted.set()

    def age(self) -> float:
        return math.inf if self.polled_at is None else self._clock.monotonic() - self.polled_at

    def is_describing(self) -> bool:
        """Whether a group still lacks its first description."""
        return not all(future.done() for future in self._first_descriptions)

    def expects_more(self) -> bool:
        """Whether a group that has never been read may well be read in a moment."""
        return any(
            name not in self.tracked and isinstance(error, Unavailable | Throttled)
            for name, error in self.unreadable.items()
        )

    def problem(self) -> str:
        """Why the backend is known to be failing, or empty."""
        since = self._polling_since
        if since is not None and self._clock.monotonic() - since > HUNG_AFTER:
            return _HUNG
        return explain(error) if (error := self._error) else ""

    def report_hang(self) -> None:
        """The poll thread cannot say that it is stuck."""
        since = self._polling_since
        if since not in (None, self._hang_reported) and self.problem() == _HUNG:
            self._hang_reported = since
            log.error("backend hangs; the last snapshot stays in use", backend=self.gateway.name)

    def outage(self, state: GroupState) -> Refusal | None:
        if problem := self.problem():
            message = f"group {state.id}: backend {self.gateway.name} is failing: {problem}"
            return Refusal(Code.UNAVAILABLE, message)
        if error := state.unreadable:
            return Refusal(Code.UNAVAILABLE, f"group {state.id} cannot be read: {explain(error)}")
        return None

    def poll(self) -> None:
        began = Moment.now(self._clock)
        self._polling_since = began.time
        try:
            listing = self.gateway.list_groups()
        except BackendError as error:
            self._error, self._failures = error, self._failures + 1
            log.warning(
                "poll failed; the last snapshot stays in use",
                backend=self.gateway.name,
                reason=explain(error),
            )
        else:
            if self._error:
                log.info("backend recovered", backend=self.gateway.name)
            self._error, self._failures = None, 0
            self.apply(listing, began)
        finally:
            self._polling_since = None
        self._on_poll()

    def apply(self, listing: Sequence[Group | UnreadableGroup], began: Moment) -> None:
        new: dict[str, Tracked] = {}
        for group in map(Pacer(), listing):
            tracked = self.tracked.get(group.name)
            if isinstance(group, UnreadableGroup):
                self._context.warn_once(
                    f"group {group.name} cannot be read: {explain(group.error)}"
                )
                if tracked:
                    tracked.state.unreadable = group.error
                continue
            if tracked:
                with tracked.state.lock:
                    tracked.state.adopt(group, began)
            else:
                state = self._new_state(group, began, self.gateway)
                tracked = new[group.name] = Tracked(state, Writer(state, self._wanted.set))
            self._describe(tracked, group)

        self.unreadable = {g.name: g.error for g in listing if isinstance(g, UnreadableGroup)}
        self._unreadable_polls = self._unreadable_polls + 1 if self.unreadable else 0
        listed = {group.name for group in listing}
        for name, tracked in self.tracked.items():
            tracked.misses = 0 if name in listed else tracked.misses + 1
            # Discovery by tag can miss a group for a moment, and its open writes would go with it.
            if tracked.misses >= (3 if tracked.state.view.busy else 1):
                self._retire(name)
        # Listed before it is described, a group would be offered with an empty template.
        first = [tracked.description for tracked in new.values() if tracked.description]
        wait(first, _FIRST_DESCRIPTION_WAIT)
        self._first_descriptions = [f for f in self._first_descriptions + first if not f.done()]
        self.duplicates = [problem for name in new if (problem := self._admit(name, new[name]))]
        self.polled_at = began.time

    def _admit(self, name: str, tracked: Tracked) -> str:
        try:
            self._directory.add(tracked.state)
        except DuplicateGroup as error:
            return str(error)
        self.tracked = {**self.tracked, name: tracked}
        self.gateway.metrics.add_group(tracked.state.id)
        if self._started:
            tracked.writer.start()
        log.info("serving group", group=tracked.state.id, backend=self.gateway.name)
        return ""

    def _retire(self, name: str) -> None:
        state = self.tracked[name].state
        self.tracked = {other: t for other, t in self.tracked.items() if other != name}
        self._directory.remove(state)
        with state.lock:
            state.slots.drop(state.slots)
            for write in list(state.writes):
                state.fail(write, NotFound("the cloud no longer lists the group"))
            state.publish()
        self.gateway.metrics.remove_group(state.id)
        log.warning("group is gone from the cloud", group=state.id, backend=self.gateway.name)

    def _describe(self, tracked: Tracked, group: Group) -> None:
        now = self._clock.monotonic()
        current = tracked.revision == group.revision and now < tracked.described_at + self.interval
        if current or (tracked.description and not tracked.description.done()):
            return

        def describe() -> None:
            result: Machine | BackendError
            try:
                result = self.gateway.describe(group)
            except BackendError as error:
                result = error
            with tracked.state.lock:
                tracked.state.describe(result)

        tracked.revision, tracked.described_at = group.revision, now
        if not self._stopped.is_set():
            tracked.description = self._describers.submit(describe)

    def _refresh(self) -> None:
        for tracked in self.tracked.values():
            tracked.described_at = -math.inf
        self._wanted.set()

    def _run(self) -> None:
        while not self._stopped.is_set():
            self._wanted.clear()
            try:
                self.poll()
                if self._error:
                    self._stopped.wait(self._back_off(self._error, self._failures))
                else:
                    self._wanted.wait(self.pause())
            except Exception:
                log.exception("internal error while polling", backend=self.gateway.name)
                self._stopped.wait(self.interval)

    def pause(self) -> float:
        pauses = [self._back_off(e, self._unreadable_polls) for e in self.unreadable.values()]
        if any(t.state.view.busy and not t.state.unreadable for t in self.tracked.values()):
            pauses.append(self.gateway.backend.busy_poll_interval)
        return min([self.interval, *pauses])

    def _back_off(self, error: BackendError, failures: int) -> float:
        """Short at first, as writes are refused until a poll succeeds."""
        pause = min(0.5 * 2.0 ** min(failures, 20), self.interval)
        return max(pause, error.retry_after or 0) if isinstance(error, Throttled) else pause
