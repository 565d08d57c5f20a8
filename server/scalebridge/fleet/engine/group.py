"""The sole owner of one group's state."""

import math
import threading
import uuid
from collections.abc import Container
from concurrent.futures import Future

import structlog

from scalebridge.backend import BackendError, Group, Machine
from scalebridge.backend.context import SeenMessages
from scalebridge.fleet.engine.environment import Environment
from scalebridge.fleet.engine.guarded_backend import GuardedBackend
from scalebridge.fleet.engine.machine_log import MachineLog
from scalebridge.fleet.engine.reporting import report
from scalebridge.fleet.journal.journal import Seen
from scalebridge.fleet.model import effects, events
from scalebridge.fleet.model.counting import UnmetOrder
from scalebridge.fleet.model.instant import Instant
from scalebridge.fleet.model.plan import Call, cleared_call
from scalebridge.fleet.model.recording import snapshot_of
from scalebridge.fleet.model.refusal import explain
from scalebridge.fleet.model.retry import sendable
from scalebridge.fleet.model.state import GroupState
from scalebridge.fleet.model.step import first_state, step
from scalebridge.fleet.model.view import GroupView, project
from scalebridge.fleet.model.writes import Growth, Phase, Write
from scalebridge.fleet.purchasing.stock import REMEMBERED_FOR, StockOut
from scalebridge.fleet.templates.learned import LearnedTemplate
from scalebridge.fleet.templates.policy import Policy
from scalebridge.fleet.templates.spec import GroupSpec, make_spec

log = structlog.get_logger()

DEFAULT_PROVISION_TIME = 900.0

Asking = events.GrowthAsked | events.RemovalAsked | events.CancellationAsked


class ManagedGroup:
    """Only `apply` changes the state, under a lock that is never held over I/O.

    `state`, `view` and `unrecorded` are replaced whole, so any thread may read them at any time.
    """

    def __init__(
        self,
        env: Environment,
        backend: GuardedBackend,
        policy: Policy,
        first: Group,
        began: Instant,
    ) -> None:
        self.id = backend.prefix + first.name
        self.backend = backend
        self.served = False

        self.unreadable: BackendError | None = None

        self.unrecorded: events.Snapshot | None = None
        """What the journal has yet to take."""

        self.next_send_at = math.inf
        self.found_at = began.steady
        self.machine_log = MachineLog(self.id, env)

        self.stock_out: StockOut | None = None
        """The latest, which may be long past."""

        self._cut_off: UnmetOrder | None = None
        self._env = env
        self._lock = threading.RLock()
        self._replies: dict[str, Future[bool]] = {}
        self._warned = SeenMessages()
        self._policy = policy
        self._described = Machine(resources={}, problem="the cloud has not described it yet")
        self._learned: LearnedTemplate | None = None

        journal = env.journal if self.journaled else None
        self.entry: Seen | None = journal.entries.get(self.id) if journal else None
        """The journal's entry that the state is built on. The recorder keeps it current."""

        restored = self.entry and events.Superseded(self.entry.entry.record, self.entry.at)
        polled, token = events.Polled(first, began), uuid.uuid4().hex[:10]
        self.state, outcome = first_state(
            self.id, token, self._rules(), polled, restored, env.now()
        )
        # Its warnings wait for the description.
        self._spec = make_spec(self.id, first, self._described, None, policy)
        self.view: GroupView
        self._publish(outcome)

    @property
    def journaled(self) -> bool:
        return self._env.journal is not None and not self.backend.in_memory

    @property
    def provision_time(self) -> float | None:
        """How long the autoscaler waits for this group's machines, if it has revealed that."""
        default = self._env.autoscaler.provision_time
        return default and (self.view.spec.options.max_node_provision_time or default)

    @property
    def wait(self) -> float:
        return self.provision_time or DEFAULT_PROVISION_TIME

    def may_act(self) -> bool:
        """Whether this process may send and record for it. A standby only watches."""
        state, env = self.state, self._env
        if state.in_charge:
            return True
        # Until every backend has answered, the id might turn out to be another cloud's too.
        known = env.ready.is_set() or bool(
            self.entry and self.entry.entry.backend == self.backend.name
        )
        return known and (not state.rules.shared_journal or env.is_called())

    def ask(self, call: Asking) -> Future[bool]:
        """The future raises `Refusal`, or tells whether the cloud has the write yet."""
        reply: Future[bool] = Future()
        with self._lock:
            self._replies[call.id] = reply
            self.apply(call)
        return reply

    def apply(self, event: events.Event) -> None:
        with self._lock:
            before = self.state
            self.state, outcome = step(before, event, self._env.now())
            if isinstance(event, events.Tick) and not outcome and self.state == before:
                return
            if _settings_of(self.state.read) != _settings_of(before.read):
                self._spec = self._make_spec()
            self.machine_log.follow(before, self.state)
            self._publish(outcome, before)
            if self.unrecorded and not self.journaled:
                self.apply(events.Recorded(self.unrecorded))

    def would_grow(self, event: events.ReadForWrite) -> bool:
        """It only asks the model, and changes nothing."""
        send = step(self.state, event, self._env.now())[0].send
        return bool(send and send.id == event.request_id and send.request.operation == "grow")

    def take_call(self, send_id: str) -> Call | None:
        """The call that was planned, if it is recorded. If not, it never will be sent."""
        with self._lock:
            if (send := self.state.send) and send.id == send_id and not send.recorded:
                self.apply(events.NotRecorded("the journal was not updated"))
            return cleared_call(self.state, send_id)

    def awaits(self, order_id: str) -> bool:
        return any(each.order_id == order_id for each in self.view.placeholders)

    def has_seen(self, key: str, provider_id: str) -> bool:
        """Whether it knows this machine's Node."""
        is_named = key in self.machine_log.node_names
        return is_named and self.state.machines.node_ids.get(key) == provider_id

    def see_node(self, key: str, provider_id: str, name: str) -> None:
        if not self.has_seen(key, provider_id):
            with self._lock:
                self.apply(events.NodeSeen(key, provider_id))
                if key in self.state.machines.listed:
                    self.machine_log.node_names[key] = name[:253]

    def note_gone(self) -> None:
        with self._lock:
            self.machine_log.note_group_gone(self.state)

    def unfinished_writes(self) -> list[Write]:
        """Those that this process has yet to get to the cloud."""
        writes = self.state.open_writes() if self.state.writes and self.may_act() else []
        return [write for write in writes if write.phase is not Phase.ACCEPTED]

    def cut_off_order(self) -> UnmetOrder | None:
        """The last one whose caller heard no answer, as the process that it called had died."""
        state = self.state
        open_ones = (_unmet(write, state.callers) for write in state.open_writes())
        return next(filter(None, open_ones), self._cut_off)

    def is_done_sending(self) -> bool:
        """A cancellation that the cloud has just refused is not worth waiting for."""
        refused = self._env.clock.monotonic() < self.state.cancelling_refused_until
        writes = [w for w in self.unfinished_writes() if not (refused and w.operation == "cancel")]
        return not (writes or self.state.callers or (self.unrecorded and self.may_act()))

    def is_at_rest(self) -> bool:
        """Whether nothing would be lost with it."""
        now = self._env.clock.monotonic()
        return self.is_done_sending() and all(guard.until <= now for guard in self.state.guards)

    def configure(self, policy: Policy, backend: GuardedBackend | None = None) -> None:
        with self._lock:
            self.backend = backend or self.backend
            if backend or policy != self._policy:
                self._policy = policy
                self._spec = self._make_spec()
                self.apply(self._rules())

    def describe(self, result: Machine | BackendError) -> None:
        with self._lock:
            if isinstance(result, BackendError):
                if self._described.resources:
                    self.warn_once(f"its last description stays in use: {explain(result)}")
                    return
                result = Machine(resources={}, problem=explain(result))
            if result != self._described:
                self._described = result
                self._respecify()

    def learn(self, learned: LearnedTemplate | None) -> None:
        with self._lock:
            if learned != self._learned:
                self._learned = learned
                self._respecify()

    def set_served(self, served: bool) -> None:
        with self._lock:
            self.served = served
            self._index()

    def warn_once(self, message: str) -> None:
        if self._warned.is_new(message):
            log.warning(f"group {self.id}: {message}", group=self.id)

    def _publish(self, outcome: list[effects.Effect], before: GroupState | None = None) -> None:
        """The view first, so that a caller who hears OK finds its write there."""
        state, env = self.state, self._env
        if self.served and not (before and before.machines.listed is state.machines.listed):
            self._index()
        self.view = project(state, self.backend.name, self._spec)
        self._note_stock_out(outcome)
        self.unrecorded = snapshot_of(state)
        self.next_send_at = min([at for at, _ in sendable(state)], default=math.inf)
        for effect in outcome:
            match effect:
                case effects.Reply(call_id, None, finished):
                    self._replies.pop(call_id).set_result(finished)
                case effects.Reply(call_id, refusal):
                    self._replies.pop(call_id).set_exception(refusal)
                case effects.PollSoon():
                    self.backend.poll_wanted.set()
                case effects.Warn(message):
                    self.warn_once(message)
                case _:
                    waiting = before.callers if before else ()
                    report(self.id, effect, env.metrics, waiting)
                    if isinstance(effect, effects.WriteAccepted | effects.WriteFailed):
                        self._cut_off = _unmet(effect.write, waiting) or self._cut_off
        if self.next_send_at < math.inf:
            env.send_wanted.set()
        if self.unrecorded and self.journaled:
            env.record_wanted.set()

    def _note_stock_out(self, outcome: list[effects.Effect]) -> None:
        """Before any reply, so that the autoscaler's next choice knows of it."""
        refused = [e for e in outcome if isinstance(e, effects.WriteFailed)]
        failures = [e.failure for e in refused if isinstance(e.write, Growth)]
        failures += self.view.failures()
        if not (failure := next((each for each in failures if each.out_of_capacity), None)):
            return
        now = self._env.clock.monotonic()
        if not (self.stock_out and now < self.stock_out.until):
            self._env.metrics.stock_outs.labels(self.id).inc()
            log.warning("out of stock", group=self.id, code=failure.code, reason=failure.message)
        self.stock_out = StockOut(self.id, failure, now + REMEMBERED_FOR)

    def _index(self) -> None:
        keys = self.state.machines.listed.keys() if self.served else frozenset[str]()
        if other := self._env.index.update(self.id, keys):
            self.warn_once(f"some of its machines are also in group {other}; serve one")

    def _rules(self) -> events.Rules:
        journal, backend = self._env.journal, self.backend
        return events.Rules(
            min_size=self._policy.min,
            max_size=self._policy.max,
            paused=self._policy.paused,
            read_lag=backend.read_lag,
            ids_ignore_case=backend.ids_ignore_case,
            batch_size=backend.batch_size,
            shared_journal=bool(self.journaled and journal and journal.store.shared),
        )

    def _make_spec(self) -> GroupSpec:
        spec = make_spec(self.id, self.state.read, self._described, self._learned, self._policy)
        for warning in spec.warnings:
            self.warn_once(warning)
        return spec

    def _respecify(self) -> None:
        self._spec = self._make_spec()
        self.view = project(self.state, self.backend.name, self._spec)


def _unmet(write: Write, waiting: Container[str]) -> UnmetOrder | None:
    if write.acknowledged or write.id in waiting or not isinstance(write, Growth):
        return None
    units, failed = write.placeholders, write.phase is Phase.FAILED
    return UnmetOrder(units[0].ordered_at, len(units) * failed) if units else None


def _settings_of(group: Group) -> tuple[object, ...]:
    return group.min_size, group.max_size, group.size_limit, group.options
