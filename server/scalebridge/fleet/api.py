"""Every group of every backend, behind the questions that the autoscaler asks."""

import math
import uuid
from collections.abc import Iterator, Sequence

from scalebridge.backend import NodeRef
from scalebridge.fleet.counting.order import Order
from scalebridge.fleet.engine.group import Asking, ManagedGroup
from scalebridge.fleet.engine.reply import PendingReply
from scalebridge.fleet.model import events
from scalebridge.fleet.model.placeholders import group_of_placeholder
from scalebridge.fleet.model.refusal import Code, Refusal, explain
from scalebridge.fleet.model.view import Entry, GroupView
from scalebridge.fleet.purchasing.ranking import Choice, Facts, Option, choose
from scalebridge.fleet.runtime import Runtime
from scalebridge.fleet.templates.gpu_label import gpu_label_value
from scalebridge.fleet.templates.prices import PodRequests, hourly_pod_price
from scalebridge.fleet.templates.template import SIMULATED_PREFIX, Template, make_template

# On a node that the autoscaler made up, for an instance that has none.
FAKE_NODE_ANNOTATION = "k8s.io/cluster-autoscaler/fake-node-reason"


class Fleet:
    """Reads come from memory. Every method raises only `Refusal`."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.registry = runtime.registry
        self.holds = runtime.holds
        self.accounts = runtime.accounts
        self.metrics = runtime.env.metrics
        self.require_ready = runtime.require_ready
        self._clock = runtime.env.clock

        self.last_loop_at = -math.inf
        """When an autoscaler's loop was last at work here, on the monotonic clock."""

    def refresh(self, peer: str = "") -> None:
        self.require_ready()
        self.last_loop_at = self._clock.monotonic()
        self.holds.refreshes += 1
        self.accounts.begin_loop(peer)
        for poller in self.runtime.all_pollers():
            poller.nudge()

    def groups(self) -> list[GroupView]:
        self.require_ready()
        return [group.view for group in self.registry.served.values()]

    def bounds(self, view: GroupView) -> tuple[int, int]:
        """As the autoscaler is told them in this loop."""
        bounds = self.accounts.bounds.get(view.id) or view.spec
        return bounds.min_size, bounds.max_size

    def target_size(self, group_id: str) -> int:
        view, account = self.group(group_id), self.accounts.accounts.get(group_id)
        return max(account.target(view), account.floor) if account else view.target

    def group(self, group_id: str) -> GroupView:
        return self.managed(group_id).view

    def managed(self, group_id: str) -> ManagedGroup:
        if group := self.registry.served.get(group_id):
            return group
        if not group_id:
            raise Refusal(Code.INVALID_ARGUMENT, "the request names no group")
        self.require_ready()
        for poller in self.runtime.pollers.values():
            for name, error in poller.unreadable.items():
                if poller.backend.prefix + name == group_id:
                    message = f"group {group_id} cannot be read: {explain(error)}"
                    raise Refusal(Code.UNAVAILABLE, message)
        if backend := self.runtime.expected_groups().get(group_id):
            message = f"group {group_id} has not been read yet from backend {backend}"
            raise Refusal(Code.UNAVAILABLE, message)
        raise Refusal(Code.NOT_FOUND, f"there is no group {group_id[:300]!r}")

    def instances(self, group_id: str) -> Iterator[Entry]:
        view, account = self.group(group_id), self.accounts.accounts.get(group_id)
        return account.entries(view) if account else view.entries()

    def group_of_known_node(self, provider_id: str, name: str) -> GroupView | None:
        """Only if `group_for_node` would answer so whatever else it was told, and learn nothing."""
        self.last_loop_at = self._clock.monotonic()
        found = self.registry.find_by_id(provider_id, name)
        if not (found and self.runtime.env.ready.is_set()):
            return None
        group, key = found
        account = self.accounts.accounts.get(group.id)
        has_news = not group.has_seen(key, provider_id) or (account and account.is_following(key))
        return None if has_news or self.holds.may_keep(group, key) else group.view

    def group_for_node(self, node: NodeRef) -> GroupView | None:
        self.last_loop_at = self._clock.monotonic()
        group, key = self.registry.find_machine(node) or (self.registry.infer(node), None)
        if group is None:
            self.require_ready()
            return None
        if node.name.startswith(SIMULATED_PREFIX) or group_of_placeholder(node.provider_id):
            return group.view
        real, held = FAKE_NODE_ANNOTATION not in node.annotations, False
        if real:
            if key:
                group.see_node(key, node.provider_id, node.name)
            if group.view.spec.warms_up:
                self.require_ready()  # the hold depends on the GPU label, settled only then
            held = self.holds.keeps(group, key, node, self.runtime.gpu_label)
        if (account := self.accounts.accounts.get(group.id)) and key and account.is_following(key):
            self.accounts.asked_about(account, key, node if real else None)
        return None if held else group.view

    def gpu_label(self) -> str:
        self.require_ready()
        return self.runtime.gpu_label

    def gpu_types(self) -> set[str]:
        key = self.gpu_label()
        values = (
            view.spec.machine.labels.get(key) or gpu_label_value(view.spec)
            for view in self.groups()
        )
        return {value for value in values if value}

    def template(self, group_id: str) -> Template:
        return make_template(group_id, self.group(group_id).spec, self.runtime.gpu_label)

    def hourly_node_price(self, node: NodeRef) -> float:
        group = self.registry.resolve(node)
        if group is None:
            self.require_ready()
            raise Refusal(Code.NOT_FOUND, f"node {node.name[:300]!r} is in no group")
        if price := group.view.spec.machine.hourly_price:
            return price
        raise Refusal(
            Code.FAILED_PRECONDITION,
            f"group {group.id} has no known price; set `hourly_price` in a policy",
        )

    def hourly_pod_price(self, pod: PodRequests) -> float:
        return hourly_pod_price(pod, self.runtime.settings.pod_prices)

    def choose(self, options: Sequence[Option]) -> Choice:
        """For the expander. It changes nothing."""
        self.require_ready()
        out_of_stock = self.registry.out_of_stock()

        def facts_of(group_id: str) -> Facts:
            if not (group := self.registry.served.get(group_id)):
                return Facts()
            spec, account = group.view.spec, self.accounts.accounts.get(group_id)
            return Facts(
                uncounted=account.count.uncounted if account else 0,
                in_stock=group_id not in out_of_stock,
                priority=spec.policy.priority,
                hourly_price=spec.machine.hourly_price,
            )

        return choose(options, facts_of)

    def increase(self, group_id: str, delta: int, caller: str) -> Order:
        """For the autoscaler, which may be ordering machines that are coming already."""
        group = self._growable(group_id, delta)
        return Order(self.accounts, group, delta, lambda count: self._grow(group, count, caller))

    def grow(self, group_id: str, delta: int, caller: str) -> PendingReply:
        return self._grow(self._growable(group_id, delta), delta, caller)

    def cancel(self, group_id: str, delta: int) -> PendingReply:
        """The autoscaler sends a negative delta, other callers a positive one. Both lower."""
        if delta == 0:
            raise Refusal(Code.INVALID_ARGUMENT, "the decrease must not be 0")
        group = self._writable(group_id)
        self.accounts.timed_out(group)
        return self._ask(group, events.CancellationAsked(_call_id(), abs(delta)))

    def remove(self, group_id: str, nodes: Sequence[NodeRef], caller: str) -> PendingReply:
        if not all(node.provider_id or node.name for node in nodes):
            raise Refusal(Code.INVALID_ARGUMENT, "a node has neither a provider id nor a name")
        group = self._writable(group_id)
        named = [self._named(node) for node in nodes]
        call = events.RemovalAsked(_call_id(), caller, named, self.runtime.outage(group))
        return self._ask(group, call)

    def _growable(self, group_id: str, delta: int) -> ManagedGroup:
        if delta <= 0:
            raise Refusal(Code.INVALID_ARGUMENT, f"the increase must be above 0, not {delta}")
        return self._writable(group_id)

    def _grow(self, group: ManagedGroup, count: int, caller: str) -> PendingReply:
        spending = self.runtime.spending
        with spending.lock:
            obstacle = spending.admit(group, count) or self.runtime.outage(group)
            return self._ask(group, events.GrowthAsked(_call_id(), caller, count, obstacle))

    def _ask(self, group: ManagedGroup, call: Asking) -> PendingReply:
        return PendingReply(self.runtime.env, self.runtime.recorder, group, call)

    def _named(self, node: NodeRef) -> events.NamedNode:
        owner, fake_reason = self.registry.resolve(node), node.annotations.get(FAKE_NODE_ANNOTATION)
        return events.NamedNode(
            node.provider_id, node.name, fake_reason, owner.id if owner else None
        )

    def _writable(self, group_id: str) -> ManagedGroup:
        group = self.managed(group_id)
        if self.runtime.settings.dry_run:
            raise Refusal(Code.FAILED_PRECONDITION, "writes are refused, as --dry-run is set")
        # Until every backend has answered, the id might turn out to be another cloud's too.
        self.require_ready()
        return group


def _call_id() -> str:
    return uuid.uuid4().hex[:16]
