"""Every group of every backend, behind the questions that the autoscaler asks."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import structlog

from scalebridge.backend import Backend, Clock, Group, NodeRef
from scalebridge.backend.context import Once
from scalebridge.fleet.admission import Admitted, admit_cancellation, admit_growth, admit_removal
from scalebridge.fleet.directory import Directory, is_stand_in
from scalebridge.fleet.doctor.policies import check_policies
from scalebridge.fleet.gateway import Gateway
from scalebridge.fleet.gauges import Gauges
from scalebridge.fleet.gpu_label import choose_gpu_label, gpu_label_value
from scalebridge.fleet.holds import Holds
from scalebridge.fleet.learner import Learner
from scalebridge.fleet.metrics import Metrics
from scalebridge.fleet.nodes import Cluster
from scalebridge.fleet.policy import Policy, policy_for
from scalebridge.fleet.poller import Poller
from scalebridge.fleet.prices import PodPrices, PodRequests, hourly_pod_price
from scalebridge.fleet.profile import Profile
from scalebridge.fleet.readings import Moment
from scalebridge.fleet.refusal import Code, Refusal, explain
from scalebridge.fleet.secrets import Secrets
from scalebridge.fleet.slots import group_of_placeholder
from scalebridge.fleet.startup import has_waited_enough
from scalebridge.fleet.state import GroupState
from scalebridge.fleet.template import SIMULATED_PREFIX, Template, make_template
from scalebridge.fleet.view import Entry, GroupView
from scalebridge.fleet.writes import Removal

log = structlog.get_logger()


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetSettings:
    policies: Sequence[Policy] = ()
    poll_interval: float = 30.0
    gpu_label: str | None = None
    pod_prices: PodPrices = PodPrices()  # noqa: RUF009 (frozen)
    dry_run: bool = False


class Fleet:
    """Reads come from memory and raise only `Refusal`. Nothing runs by itself until `start`."""

    def __init__(
        self,
        backends: Sequence[Backend[Any]],
        settings: FleetSettings,
        *,
        clock: Clock,
        secrets: Secrets | None = None,
        cluster: Cluster | None = None,
    ) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self.secrets = secrets or Secrets()
        gateways = [Gateway(backend, self.metrics, self.secrets) for backend in backends]
        self.directory = Directory(gateways)
        self.pollers = {
            gateway.name: Poller(
                gateway, self.directory, settings.poll_interval, self._new_state, self._review
            )
            for gateway in gateways
        }
        self.cluster = cluster
        self.holds = Holds(self.metrics, clock, timer_only=cluster is None or settings.dry_run)
        self.learner = Learner(self.directory, cluster, clock) if cluster else None
        self.metrics.registry.register(Gauges(self.directory, self.pollers, self.holds))
        self.called_at = -math.inf
        """When an autoscaler was last at work here, on the monotonic clock."""

        self.chosen_gpu_label = ""
        """Empty until it is ready."""

        self.ready = threading.Event()
        self.on_ready: Callable[[], None] = lambda: None
        self.fatal = ""
        """Why the service must not start, if the first polls found a reason."""

        self._clock = clock
        self._started_at = clock.monotonic()
        self._advised: list[Profile] = []
        self._review_lock = threading.Lock()
        self._warned = Once()
        self._stopped = threading.Event()

    def start(self) -> None:
        for poller in self.pollers.values():
            poller.start()
        threading.Thread(target=self._keep_time, name="clock", daemon=True).start()

    def stop(self, timeout: float) -> list[str]:
        """Let open writes reach the cloud, and describe those that did not in time."""
        deadline = self._clock.monotonic() + timeout
        while (unfinished := self._unfinished()) and self._clock.monotonic() < deadline:
            self._clock.sleep(0.05)
        self._stopped.set()
        for poller in self.pollers.values():
            poller.stop()
        return unfinished

    def stop_waiting(self) -> None:
        """Become ready now with the backends that have answered, if any has."""
        self._started_at = -math.inf
        self._review()

    def tick(self) -> None:
        """Apply timeouts, which must fire even while a backend hangs."""
        for state in self.directory.groups.values():
            if state.writes:
                with state.lock:
                    state.expire()
        self.holds.forget_departed()
        for poller in self.pollers.values():
            poller.report_hang()
        if self.ready.is_set():
            self._advise()
        else:
            self._review()

    def refresh(self) -> None:
        self.require_ready()
        self.called_at = self._clock.monotonic()
        self.holds.refreshes += 1
        for poller in self.pollers.values():
            poller.nudge()

    def groups(self) -> list[GroupView]:
        self.require_ready()
        return [state.view for state in self.directory.groups.values()]

    def group(self, group_id: str) -> GroupView:
        return self.state(group_id).view

    def state(self, group_id: str) -> GroupState:
        if state := self.directory.groups.get(group_id):
            return state
        if not group_id:
            raise Refusal(Code.INVALID_ARGUMENT, "the request names no group")
        self.require_ready()
        for poller in self.pollers.values():
            for name, error in poller.unreadable.items():
                if poller.gateway.prefix + name == group_id:
                    message = f"group {group_id} cannot be read: {explain(error)}"
                    raise Refusal(Code.UNAVAILABLE, message)
        raise Refusal(Code.NOT_FOUND, f"there is no group {group_id[:300]!r}")

    def instances(self, group_id: str) -> Iterator[Entry]:
        state = self.state(group_id)
        return state.view.entries(state.roster.node_ids)

    def group_for_node(self, node: NodeRef) -> GroupView | None:
        self.called_at = self._clock.monotonic()
        state, key = self.directory.find_machine(node) or (self.directory.infer(node), None)
        if state is None:
            self.require_ready()
            return None
        made_up = is_stand_in(node) or node.name.startswith(SIMULATED_PREFIX)
        if made_up or group_of_placeholder(node.provider_id):
            return state.view
        if key:
            state.roster.node_ids[key] = node.provider_id
        if state.view.profile.warms_up:
            self.require_ready()  # the hold depends on the GPU label, which is settled only then
        return None if self.holds.keeps(state, key, node, self.chosen_gpu_label) else state.view

    def gpu_label(self) -> str:
        self.require_ready()
        return self.chosen_gpu_label

    def gpu_types(self) -> set[str]:
        key = self.gpu_label()
        values = (
            view.profile.machine.labels.get(key) or gpu_label_value(view.profile)
            for view in self.groups()
        )
        return {value for value in values if value}

    def template(self, group_id: str) -> Template:
        return make_template(group_id, self.group(group_id).profile, self.chosen_gpu_label)

    def hourly_node_price(self, node: NodeRef) -> float:
        state = self.directory.resolve(node)
        if state is None:
            self.require_ready()
            raise Refusal(Code.NOT_FOUND, f"node {node.name[:300]!r} is in no group")
        if price := state.view.profile.machine.hourly_price:
            return price
        raise Refusal(
            Code.FAILED_PRECONDITION,
            f"group {state.id} has no known price; set `hourly_price` in a policy",
        )

    def hourly_pod_price(self, pod: PodRequests) -> float:
        return hourly_pod_price(pod, self.settings.pod_prices)

    def grow(self, group_id: str, delta: int, caller: str) -> Admitted:
        if delta <= 0:
            raise Refusal(Code.INVALID_ARGUMENT, f"the increase must be above 0, not {delta}")
        state = self._writable(group_id)
        return admit_growth(state, delta, caller, self._outage(state))

    def cancel(self, group_id: str, delta: int) -> Admitted:
        """The autoscaler sends a negative delta, other callers a positive one. Both lower."""
        if delta == 0:
            raise Refusal(Code.INVALID_ARGUMENT, "the decrease must not be 0")
        return admit_cancellation(self._writable(group_id), abs(delta))

    def remove(self, group_id: str, nodes: Sequence[NodeRef], caller: str) -> Admitted:
        if not all(node.provider_id or node.name for node in nodes):
            raise Refusal(Code.INVALID_ARGUMENT, "a node has neither a provider id nor a name")
        state = self._writable(group_id)
        return admit_removal(state, nodes, self.directory, caller, self._outage(state))

    def waiting_for(self) -> list[str]:
        return [name for name, poller in self.pollers.items() if poller.polled_at is None]

    def _writable(self, group_id: str) -> GroupState:
        state = self.state(group_id)
        if self.settings.dry_run:
            raise Refusal(Code.FAILED_PRECONDITION, "writes are refused, as --dry-run is set")
        # Until every backend has answered, the id might turn out to be another cloud's too.
        self.require_ready()
        return state

    def _outage(self, state: GroupState) -> Refusal | None:
        return self.pollers[state.gateway.name].outage(state)

    def require_ready(self) -> None:
        if not self.ready.is_set():
            waiting = ", ".join(self.waiting_for()) or "groups to be read and described"
            raise Refusal(Code.UNAVAILABLE, self.fatal or f"starting; waiting for: {waiting}")

    def _new_state(self, group: Group, began: Moment, gateway: Gateway) -> GroupState:
        policy = policy_for(gateway.prefix + group.name, self.settings.policies)
        return GroupState(group, began, gateway, policy, self.metrics)

    def _review(self) -> None:
        with self._review_lock:
            pollers = self.pollers.values()
            # Asked first: a poller records its duplicates before it counts as having answered.
            enough = has_waited_enough(pollers, self._clock.monotonic() - self._started_at)
            for problem in [each for poller in pollers for each in poller.duplicates]:
                if not self.ready.is_set():
                    # Which backend got the id would be a matter of luck.
                    self.fatal = problem
                elif self._warned.is_new(problem):
                    log.error(f"{problem}; the group found later is not served")
            if enough and not (self.ready.is_set() or self.fatal):
                self._open()

    def _open(self) -> None:
        states = self.directory.groups.values()
        self.chosen_gpu_label = self.settings.gpu_label or choose_gpu_label(
            [poller.gateway.backend.gpu_label for poller in self.pollers.values()],
            [state.view.profile for state in states],
        )
        if self.learner:
            self.learner.apply()
        self.on_ready()
        self.ready.set()
        log.info("ready", groups=len(states), gpu_label=self.chosen_gpu_label)
        for name in self.waiting_for():
            log.error("serving without a backend that has not answered", backend=name)
        for policy in self.settings.policies:
            if not any(policy.matches(state.id) for state in states):
                log.warning(f"policy {policy.match!r} matches no group; ids include the prefix")

    def _advise(self) -> None:
        views = self.groups()
        profiles = [view.profile for view in views]
        if profiles != self._advised:
            self._advised = profiles
            for finding in check_policies(views, self.chosen_gpu_label, self.cluster is not None):
                if self._warned.is_new(text := str(finding)):
                    log.warning(text)

    def _keep_time(self) -> None:
        while not self._stopped.wait(0.5):
            try:
                self.tick()
            except Exception:
                log.exception("internal error while applying timeouts")

    def _unfinished(self) -> list[str]:
        return [
            f"{write.operation} in group {state.id}"
            for state in self.directory.groups.values()
            for write in list(state.writes)
            if not (isinstance(write, Removal) and write.accepted and write.at_cloud)
            or state.sending
        ]
