"""One group's books: the last read, the placeholders, and the writes that are still open."""

import math
import threading
from collections.abc import Callable

import structlog

from scalebridge.backend import (
    BackendError,
    Failure,
    Group,
    InstanceState,
    Machine,
    OutOfCapacity,
    Rejected,
    Unavailable,
)
from scalebridge.backend.context import Once
from scalebridge.fleet.gateway import Gateway
from scalebridge.fleet.lesson import Lesson
from scalebridge.fleet.metrics import Metrics
from scalebridge.fleet.policy import Policy
from scalebridge.fleet.profile import Profile, make_profile
from scalebridge.fleet.readings import Expectation, Moment, growth_since, live, shows_growth
from scalebridge.fleet.refusal import Code, Refusal, explain
from scalebridge.fleet.roster import Roster
from scalebridge.fleet.slots import Slots, Stage
from scalebridge.fleet.view import Entry, GroupView
from scalebridge.fleet.writes import Cancellation, Growth, Removal, Write

log = structlog.get_logger()

GROWTH_LIFE = 60.0
# A drained node may get pods again, so an old removal must not strike out of the blue.
REMOVAL_LIFE = 300.0
REMOVAL_ATTEMPTS = 5


class GroupState:
    """Hold `lock` to use anything but `view`. It is never held over a call to the cloud."""

    def __init__(
        self, group: Group, began: Moment, gateway: Gateway, policy: Policy, metrics: Metrics
    ) -> None:
        self.id = gateway.prefix + group.name
        self.gateway = gateway
        self.clock = gateway.backend.context.clock
        self.lock = threading.RLock()
        self.group = group
        self.read_at = began
        self.roster = Roster(gateway)
        self.slots = Slots(self.id, self.clock)
        self.writes: list[Write] = []
        self.listeners: list[Callable[[], None]] = []

        self.unreadable: BackendError | None = None
        self.provision_time: float | None = None
        """How long the autoscaler waits for this group's machines, once a call has shown it."""

        self.sending = False
        self._throttled_until: dict[str, float] = {}
        self._expectations: list[Expectation] = []
        self._written_at = began

        self._policy = policy
        self._metrics = metrics
        self._warned = Once()
        self._described = Machine(resources={}, problem="the cloud has not described it yet")
        self._lesson: Lesson | None = None
        self._profile = self._make_profile()
        self.view: GroupView
        self.adopt(group, began, first=True)

    def adopt(
        self, group: Group, began: Moment, *, fresh: bool = False, first: bool = False
    ) -> bool:
        """Take a read as the truth, unless it may be older than what is known already."""
        self.unreadable = None
        if self.sending or began.order < self._written_at.order:
            return False
        if began.order < self.read_at.order and not (fresh and self._agrees(group)):
            return False
        if any(expectation.rejects(group, began) for expectation in self._expectations):
            return False

        self._expectations = [each for each in self._expectations if each.until > began.time]
        before, self.group = self.group, group
        self.read_at = max(began, self.read_at, key=lambda moment: moment.order)
        if _settings_of(before) != _settings_of(group):
            self._reprofile()
        arrived = self.roster.update(group, None if first else self.clock.now())
        for write in list(self.writes):
            if isinstance(write, Growth):
                self._review_growth(write)
            elif isinstance(write, Removal):
                self._review_removal(write, fresh)
        filled = self.slots.reconcile(group.unfilled, len(arrived), group.failure)
        for key, slot in zip(arrived, filled, strict=False):
            self.roster.ordered_at[key] = slot.ordered_at
        self.publish()
        return True

    def wrote(self, expectation: Expectation) -> None:
        self._written_at = Moment.now(self.clock)
        earlier = (each for each in self._expectations if each.until > self._written_at.time)
        self._expectations = [*(each.followed_by(expectation) for each in earlier), expectation]

    def throttle(self, allowance: str, seconds: float) -> None:
        """Hold back the writes that draw on an allowance. All of them draw on "read"."""
        self._throttled_until[allowance] = self.clock.monotonic() + seconds

    def due(self, write: Write) -> float:
        ends = (self._throttled_until.get(key, -math.inf) for key in ("read", write.allowance))
        return max(write.due, *ends)

    def describe(self, result: Machine | BackendError) -> None:
        if isinstance(result, BackendError):
            if self._described.resources:
                self.warn_once(f"its last description stays in use: {explain(result)}")
                return
            result = Machine(resources={}, problem=explain(result))
        if result != self._described:
            self._described = result
            self._reprofile()
            self.publish()

    def learn(self, lesson: Lesson | None) -> None:
        if lesson != self._lesson:
            self._lesson = lesson
            self._reprofile()
            self.publish()

    def warn_once(self, message: str) -> None:
        if self._warned.is_new(message):
            log.warning(f"group {self.id}: {message}", group=self.id)

    def succeed(self, write: Write) -> None:
        """The cloud has the write. A removal stays open until its machines are gone."""
        if not write.accepted:
            write.accepted = True
            self._metrics.writes.labels(self.id, write.operation, "accepted").inc()
            if not write.ticket.answer():
                log.info("acknowledged write reached the cloud", **self._about(write))
        if write in self.writes and not (isinstance(write, Removal) and write.machines):
            self.writes.remove(write)

    def fail(self, write: Write, cause: BackendError | Refusal) -> None:
        """Give a write up, and tell whoever can still be told."""
        if write not in self.writes:
            return
        self.writes.remove(write)
        self._metrics.writes.labels(self.id, write.operation, "failed").inc()
        refusal = cause if isinstance(cause, Refusal) else Refusal.of(self.id, cause)
        heard = write.ticket.answer(refusal)
        if not heard:
            log.error("acknowledged write failed", reason=str(refusal), **self._about(write))
        if isinstance(write, Growth):
            if heard:
                self.slots.drop(write.slots)
            else:
                self.slots.move(write.slots, Stage.FAILED, _failure_of(cause))
        elif isinstance(write, Removal) and not heard:
            kept = self.roster.live(write.machines)
            self._metrics.removals_abandoned.labels(self.id).inc(len(kept))

    def removal_failed(self, write: Removal, error: BackendError) -> None:
        write.at_cloud, write.alone, write.error = False, True, error
        write.failures += 1
        write.due = self.clock.monotonic() + 2**write.failures
        if write.failures >= REMOVAL_ATTEMPTS:
            self.fail(write, error)

    def expire(self) -> None:
        """Give up writes that can no longer be sent in time."""
        now = self.clock.monotonic()
        late = [w for w in self.writes if not w.at_cloud and max(now, self.due(w)) > w.expires]
        for write in late:
            reason = explain(write.error) if write.error else "the cloud is slow or throttling"
            message = f"group {self.id}: the write could not be sent in time: {reason}"
            self.fail(write, Refusal(Code.UNAVAILABLE, message))
        if late:
            self.publish()

    def doomed(self) -> frozenset[str]:
        removals = (write for write in self.writes if isinstance(write, Removal))
        return frozenset(key for write in removals for key in self.roster.live(write.machines))

    def publish(self) -> None:
        self._tidy()
        machines, doomed = self.roster.machines, self.doomed()
        states = [machine.state for machine in machines.values()]
        placeholders = tuple(
            Entry(slot.id, InstanceState.CREATING, slot.failure) for slot in self.slots.wanted()
        )
        staying = len(states) - states.count(InstanceState.DELETING) - len(doomed)
        self.view = GroupView(
            id=self.id,
            backend=self.gateway.name,
            profile=self._profile,
            target=staying + len(placeholders),
            machines=machines,
            placeholders=placeholders,
            doomed=doomed,
            last_order=max(
                (s.ordered_at for s in self.slots.wanted() if not s.failure), default=None
            ),
            busy=bool(self.writes or placeholders)
            or states.count(InstanceState.RUNNING) < len(states),
        )
        for listener in self.listeners:
            listener()

    def _review_growth(self, write: Growth) -> None:
        """Settle an unknown outcome. Reads that lack it get here only once it has had its time."""
        if write.base is None:
            return
        if shows_growth(write.base, write.sent, self.group):
            self.slots.move(write.slots, Stage.ORDERED)
            self.succeed(write)
        elif growth_since(write.base, self.group) > 0:
            # It may have landed, so it must not be sent again; it may not, so say so.
            risen = max(0, self.group.target - write.base.target)
            self.slots.move(write.slots[:risen], Stage.ORDERED)
            write.slots = write.slots[risen:]
            reason = "the reply to the order was lost, and other changes hide its outcome"
            self.fail(write, Unavailable(reason, code="OrderUnconfirmed"))
        else:
            write.at_cloud = False
            self.slots.move(write.slots, Stage.QUEUED)

    def _review_removal(self, write: Removal, fresh: bool) -> None:
        known = self.roster.machines
        write.machines = {k: m for k, m in write.machines.items() if self.roster.find(k, m)}
        for key, named in list(write.machines.items()):
            # One that was named with nothing to know it by is at least not younger than that.
            if (
                not (named.uid or named.created_at)
                and (known[key].created_at or 0) > write.named_at
            ):
                self._keep(write, key, "kept a machine that is younger than its removal")
        for key in write.unlisted & known.keys():
            if (known[key].created_at or 0) <= write.named_at:  # or the id has been reused since
                write.machines[key] = known[key]
        if not write.at_cloud:
            for key in write.nodeless & write.machines.keys() & self.roster.node_ids.keys():
                self._keep(write, key, "kept a machine that has joined since")
        write.unlisted = set() if fresh else write.unlisted - known.keys()
        if left := self.roster.live(write.machines):
            if write.at_cloud:
                if len(left) < write.sent:
                    write.failures = 0  # a batch that is cut short each time still gets done
                self.removal_failed(write, Rejected("the cloud still lists the machine as live"))
        elif not write.unlisted:
            write.at_cloud, write.expires = True, self.clock.monotonic() + REMOVAL_LIFE
            self.succeed(write)

    def _keep(self, write: Removal, key: str, why: str) -> None:
        del write.machines[key]
        self._metrics.removals_abandoned.labels(self.id).inc()
        log.warning(why, group=self.id, machine=key)

    def _tidy(self) -> None:
        """Keep the open writes in step with the slots that are cancelled."""
        for write in list(self.writes):
            if isinstance(write, Growth) and not write.at_cloud:
                write.slots = [slot for slot in write.slots if not slot.cancelled]
                if not write.slots:
                    write.ticket.answer()
                    self.writes.remove(write)
        cancellation = next((w for w in self.writes if isinstance(w, Cancellation)), None)
        if self.slots.to_withdraw():
            if cancellation is None:
                self.writes.append(Cancellation(caller="scalebridge", expires=math.inf))
        elif cancellation:
            self.writes.remove(cancellation)

    def _agrees(self, group: Group) -> bool:
        return group.target == self.group.target and live(group) == live(self.group)

    def _make_profile(self) -> Profile:
        return make_profile(self.id, self.group, self._described, self._lesson, self._policy)

    def _reprofile(self) -> None:
        self._profile = self._make_profile()
        for warning in self._profile.warnings:
            self.warn_once(warning)

    def _about(self, write: Write) -> dict[str, object]:
        about: dict[str, object] = {
            "group": self.id,
            "operation": write.operation,
            "caller": write.caller,
        }
        if isinstance(write, Removal):
            about["machines"] = sorted(write.machines)
        return about


def _settings_of(group: Group) -> tuple[object, ...]:
    return group.min_size, group.max_size, group.options


def _failure_of(cause: BackendError | Refusal) -> Failure:
    return Failure(
        code=cause.code if isinstance(cause, BackendError) else cause.code.name,
        message=str(cause),
        out_of_capacity=isinstance(cause, OutOfCapacity),
    )
