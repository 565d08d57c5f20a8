"""Sends one group's writes, one at a time, each from a fresh read."""

import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace

import structlog

from scalebridge.backend import (
    BackendError,
    Conflict,
    Group,
    Instance,
    NotFound,
    OutcomeUnknown,
    OutOfCapacity,
    Rejected,
    Throttled,
    Unavailable,
)
from scalebridge.fleet.admission import check_maximum, check_minimum
from scalebridge.fleet.readings import Expectation, Moment, identity
from scalebridge.fleet.refusal import Refusal, explain
from scalebridge.fleet.slots import Stage
from scalebridge.fleet.state import GROWTH_LIFE, REMOVAL_LIFE, GroupState
from scalebridge.fleet.writes import Cancellation, Growth, Removal, Write

log = structlog.get_logger()

# How long a request whose reply was lost may still be on its way into the cloud.
SETTLE_TIME = 10.0
_LONGEST_DELAY = 10.0
_DEFAULT_THROTTLE = 5.0
_TRIES_WHILE_CALLER_WAITS = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Send:
    writes: list[Write]
    call: Callable[[], None]
    expectation: Expectation
    on_accepted: Callable[[], None] = lambda: None


class Writer:
    def __init__(self, state: GroupState, request_poll: Callable[[], None]) -> None:
        self._state = state
        self._request_poll = request_poll
        self._changed = threading.Condition(state.lock)
        self._running = False

    def start(self) -> None:
        """From now on, step on a thread that lives only while there is something to send."""
        with self._state.lock:
            self._state.listeners.append(self._wake)
            self._wake()

    def step(self) -> None:
        """Make one attempt at the oldest write that is due, if there is one."""
        state = self._state
        with state.lock:
            state.expire()
            if not (due := self._due()):
                return
        write, began = due[0], Moment.now(state.clock)
        try:
            read: Group | BackendError = state.gateway.read_group(state.group.name)
        except BackendError as error:
            read = error
        with state.lock:
            send = self._plan(write, read, began)
            state.sending = send is not None
            state.publish()
        if send:
            self._send(send)

    def _wake(self) -> None:
        self._changed.notify()
        if not self._running and self._sendable():
            self._running = True
            threading.Thread(target=self._run, name=f"write {self._state.id}", daemon=True).start()

    def _run(self) -> None:
        state = self._state
        while True:
            with state.lock:
                while (waiting := self._sendable()) and not self._due():
                    due = min(map(state.due, waiting))
                    self._changed.wait(min(due - state.clock.monotonic(), 60))
                if not waiting:
                    self._running = False
                    return
            try:
                self.step()
            except Exception:
                log.exception("internal error while writing", group=state.id)
                state.clock.sleep(1)

    def _sendable(self) -> list[Write]:
        writes = self._state.writes
        # Any other write would hide whether growth with an unknown outcome has landed.
        doubtful: list[Write] = [w for w in writes if isinstance(w, Growth) and w.base]
        return [write for write in doubtful or writes if not write.at_cloud]

    def _due(self) -> list[Write]:
        now = self._state.clock.monotonic()
        return [write for write in self._sendable() if self._state.due(write) <= now]

    def _plan(self, write: Write, read: Group | BackendError, began: Moment) -> Send | None:
        state = self._state
        if isinstance(read, BackendError):
            # A read cannot leave a write in doubt, whatever the backend calls its failure.
            if isinstance(read, OutcomeUnknown):
                read = Unavailable(str(read), code=read.code)
            self._set_back(write, read, allowance="read")
            return None
        if not state.adopt(read, began, fresh=True):
            self._set_back(write, Conflict("the cloud's reads lag behind the last write"))
            return None
        state.expire()
        if write not in self._due():
            return None
        if isinstance(write, Growth):
            return self._plan_growth(write, read)
        if isinstance(write, Removal):
            return self._plan_removal(write, read)
        return self._plan_cancellation(write, read)

    def _plan_growth(self, write: Growth, group: Group) -> Send | None:
        self._merge_into(write, group)
        state, count = self._state, len(write.slots)
        leaving = len(state.slots.to_withdraw()) + len(state.doomed())
        try:
            check_maximum(state, group.target - leaving, count)
        except Refusal as refusal:
            state.fail(write, refusal)
            return None
        if group.target + count > state.view.profile.max_size:
            self._set_back(write, Conflict("earlier removals have not made room yet"))
            return None
        if state.slots.to_withdraw() and state.clock.monotonic() < write.expires - GROWTH_LIFE / 2:
            # A size that still holds cancelled capacity would order that anew.
            self._set_back(write, Conflict("earlier orders have not been cancelled yet"))
            return None
        state.slots.move(write.slots, Stage.SENT)
        if count != write.sent:
            write.request_id = str(uuid.uuid4())
        write.at_cloud, write.sent = True, count
        return Send(
            writes=[write],
            call=lambda: state.gateway.grow(group, count, write.request_id),
            expectation=Expectation(base=group, least_target=group.target + count),
            on_accepted=lambda: state.slots.move(write.slots, Stage.ORDERED),
        )

    def _merge_into(self, first: Growth, group: Group) -> None:
        """On a slow cloud, acknowledged orders sent one by one would expire in the queue."""
        state = self._state
        if first.ticket.open or first.base:
            return
        for other in self._due():
            if isinstance(other, Growth) and other is not first and not other.ticket.open:
                size = group.target + len(first.slots) + len(other.slots)
                if size <= state.view.profile.max_size:
                    first.slots += other.slots
                    first.expires = max(first.expires, other.expires)
                    state.writes.remove(other)

    def _plan_removal(self, first: Removal, group: Group) -> Send | None:
        """The autoscaler deletes in many small calls at once, so send those due together."""
        state = self._state
        due = [w for w in self._due() if isinstance(w, Removal) and not (w.alone or w.unlisted)]
        size = group.target - len(state.slots.to_withdraw())
        batch: list[Write] = []
        named: dict[str, Instance] = {}
        for write in due if first in due else [first]:
            machines = state.roster.live(write.machines)
            try:
                if machines.keys() - write.stand_ins:
                    check_minimum(state, size - len(named), len(machines.keys() - named.keys()))
            except Refusal as refusal:
                state.fail(write, refusal)
                continue
            write.at_cloud, write.sent = True, len(machines)
            batch.append(write)
            named.update(machines)
        if not named:
            return None
        instances = list(named.values())
        # A request id stands for one exact request, and a batch is put together anew each time.
        request_id = str(uuid.uuid4())
        return Send(
            writes=batch,
            call=lambda: state.gateway.remove(group, instances, request_id),
            expectation=Expectation(base=group, gone=frozenset(map(identity, instances))),
        )

    def _plan_cancellation(self, write: Write, group: Group) -> Send:
        state, slots = self._state, self._state.slots.to_withdraw()
        request_id = str(uuid.uuid4())
        return Send(
            writes=[write],
            call=lambda: state.gateway.cancel(group, len(slots), request_id),
            expectation=Expectation(base=group, most_unfilled=group.unfilled - len(slots)),
            on_accepted=lambda: state.slots.drop(slots),
        )

    def _send(self, send: Send) -> None:
        state = self._state
        error: BackendError | None = None
        try:
            send.call()
        except BackendError as raised:
            error = raised
        except Exception as raised:
            error = OutcomeUnknown(f"{type(raised).__name__} while writing")
        with state.lock:
            state.sending = False
            now, lag = state.clock.monotonic(), state.gateway.backend.read_lag
            if error is None:
                state.wrote(replace(send.expectation, until=now + lag))
                send.on_accepted()
            elif isinstance(error, OutcomeUnknown):
                state.wrote(replace(send.expectation, until=now + max(lag, SETTLE_TIME)))
                log.warning("outcome unknown, reading again", group=state.id, reason=explain(error))
            for write in send.writes:
                if error is None:
                    if isinstance(write, Removal) and not write.accepted:
                        write.expires = now + REMOVAL_LIFE
                    state.succeed(write)
                elif isinstance(error, OutcomeUnknown):
                    write.error = error
                    if isinstance(write, Growth):
                        write.base = state.group
                    elif isinstance(write, Cancellation):
                        self._set_back(write, error)
                else:
                    self._refused(write, error, shared=len(send.writes) > 1)
            state.publish()
        if not isinstance(error, Throttled | Conflict | Unavailable):
            self._request_poll()

    def _refused(self, write: Write, error: BackendError, *, shared: bool) -> None:
        state = self._state
        write.at_cloud = False
        if isinstance(write, Growth):
            state.slots.move(write.slots, Stage.QUEUED)
            if write.base is None:
                write.request_id = str(uuid.uuid4())
        if isinstance(write, Removal) and isinstance(error, Rejected | NotFound | OutOfCapacity):
            if shared:
                write.alone = True
            elif isinstance(error, NotFound) and not write.failures:
                # The machine may have gone since the read, which the next one will show.
                write.failures, write.alone = 1, True
            elif write.ticket.open:
                state.fail(write, error)
            else:
                state.removal_failed(write, error)
        else:
            self._set_back(write, error)

    def _set_back(self, write: Write, error: BackendError, allowance: str = "") -> None:
        """Nothing was written: try again later, or give up if trying cannot help."""
        state, now = self._state, self._state.clock.monotonic()
        write.error = error
        write.delays += 1
        write.due = now + min(0.05 * 2 ** min(write.delays, 10), _LONGEST_DELAY)
        if isinstance(error, Throttled):
            state.throttle(allowance or write.allowance, error.retry_after or _DEFAULT_THROTTLE)
        elif isinstance(error, Conflict):
            pass
        elif isinstance(write, Cancellation):
            state.warn_once(f"unfilled capacity is not cancelled yet: {explain(error)}")
        elif isinstance(error, Unavailable):
            if write.ticket.open and write.delays >= _TRIES_WHILE_CALLER_WAITS:
                state.fail(write, error)
        elif isinstance(write, Growth) or write.ticket.open:
            state.fail(write, error)
        state.expire()
