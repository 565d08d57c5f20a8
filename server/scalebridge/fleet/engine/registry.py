"""Finds groups by id and by node. Lookups take no lock."""

import threading
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple, Protocol

from scalebridge.backend import Group, NodeRef, Server, ServerBackend
from scalebridge.fleet.engine.environment import Environment
from scalebridge.fleet.engine.group import ManagedGroup
from scalebridge.fleet.engine.guarded_backend import GuardedBackend
from scalebridge.fleet.model.lag import live_digests
from scalebridge.fleet.model.machines import machine_key
from scalebridge.fleet.model.placeholders import group_of_placeholder
from scalebridge.fleet.purchasing.stock import StockOut, announced, pools_of, spread
from scalebridge.fleet.templates.policy import Policy, policy_for
from scalebridge.fleet.templates.template import SIMULATED_PREFIX, group_of_simulated_node


class Named(Protocol):
    @property
    def provider_id(self) -> str: ...

    @property
    def name(self) -> str: ...


class DuplicateGroup(Exception):
    pass


class Ungrouped(NamedTuple):
    backend: str
    servers: list[Server]


class Registry:
    """An id has one `ManagedGroup` at a time, whichever backend it comes from."""

    def __init__(self, env: Environment) -> None:
        self.served: Mapping[str, ManagedGroup] = {}

        self.owned: Mapping[str, ManagedGroup] = {}
        """Those, and the withdrawn groups whose last writes are not over."""

        self.expected: Set[str] | None = None
        """Groups in the journal that are not served but may be soon. None until it is ready."""

        self.backends: Sequence[GuardedBackend] = ()
        self._env = env
        self._policies: Sequence[Policy] = ()
        self._lock = threading.Lock()

    def policy_for(self, group_id: str) -> Policy:
        return policy_for(group_id, self._policies)

    def set_policies(self, policies: Sequence[Policy]) -> None:
        with self._lock:
            self._policies = policies
            for group in self.owned.values():
                # The policy may have been removed along with the backend.
                if not (group.backend.replaced and group.unfinished_writes()):
                    group.configure(self.policy_for(group.id))

    def serve(self, group: ManagedGroup, backend: GuardedBackend, read: Group) -> bool:
        """Serve a new group, or take a known one over. Returns False if that must wait."""
        with self._lock:
            known = self.owned.get(group.id, group)
            old = known.backend
            if backend.replaced or (known is not group and old.replaced):
                return False
            if known is not group or (old is not backend and known.served and not old.replaced):
                first, second = sorted((old.name, backend.name))
                raise DuplicateGroup(
                    f"backends {first!r} and {second!r} both have a group with the id "
                    f"{group.id!r}; give one of them a `prefix`"
                )
            if old is not backend and not self._may_take_over(group, backend, read):
                return False
            group.configure(
                self.policy_for(group.id), None if group.backend is backend else backend
            )
            self._env.metrics.add_group(group.id)
            self.owned = {**self.owned, group.id: group}
            self.served = dict(sorted({**self.served, group.id: group}.items()))
            group.set_served(True)
            return True

    def _may_take_over(self, group: ManagedGroup, backend: GuardedBackend, read: Group) -> bool:
        """The id may now be a group in another cloud, which must not get the old one's writes."""
        name = group.backend.name
        successor = next((b for b in self.backends if b.name == name and not b.replaced), backend)
        if successor is not backend and (successor.listed is None or group.id in successor.listed):
            return False
        old, new = set(live_digests(group.state.read)), set(live_digests(read))
        same = not old.isdisjoint(new) or (backend.name == name and not (old and new))
        # One that is unanswered past its time would be waited for without end.
        now = self._env.clock.now()
        return same or all(write.expires_at < now for write in group.unfinished_writes())

    def withdraw(self, group: ManagedGroup, backend: GuardedBackend) -> bool:
        """Hide it from the autoscaler, unless another backend has taken it over."""
        with self._lock:
            if group.backend is not backend or not group.served:
                return False
            self.served = {key: each for key, each in self.served.items() if each is not group}
            group.set_served(False)
            return True

    def forget(self, group: ManagedGroup) -> None:
        with self._lock:
            if not group.served:
                self.owned = {key: each for key, each in self.owned.items() if each is not group}
                self._env.metrics.remove_group(group.id)

    def out_of_stock(self) -> dict[str, StockOut]:
        now, groups = self._env.clock.monotonic(), self.served.values()
        recent = [g.stock_out for g in groups if g.stock_out and now < g.stock_out.until]
        recent += [announced(g.id, now) for g in groups if g.view.spec.described.out_of_stock]
        if not recent:
            return {}
        pools = {g.id: pools_of(g.id, g.backend.name, g.view.spec) for g in groups}
        return spread(pools, recent)

    def ungrouped(self) -> dict[str, Ungrouped]:
        """Servers that no group of any backend lists, by the id that their group would have."""
        found: dict[str, Ungrouped] = {}
        for guarded in self.backends:
            if isinstance(backend := guarded.backend, ServerBackend) and not guarded.replaced:
                for server in backend.ungrouped:
                    if not self._env.index.owner(machine_key(server.provider_id, server.name)):
                        group_id = guarded.prefix + server.tags[backend.group_tag]
                        entry = found.setdefault(group_id, Ungrouped(guarded.name, []))
                        entry.servers.append(server)
        return found

    def find_machine(self, node: Named) -> tuple[ManagedGroup, str] | None:
        """The group that lists this node's machine, and its key there."""
        return self.find_by_id(node.provider_id, node.name)

    def find_by_id(self, provider_id: str, name: str) -> tuple[ManagedGroup, str] | None:
        owner, key = self._env.index.owner, machine_key(provider_id, name)
        if group := self.served.get(owner(key, "")):
            return group, key
        key = key.lower()
        if (group := self.served.get(owner(key, ""))) and group.backend.ids_ignore_case:
            return group, key
        return None

    def resolve(self, node: NodeRef) -> ManagedGroup | None:
        found = self.find_machine(node)
        return found[0] if found else self.infer(node)

    def infer(self, node: NodeRef) -> ManagedGroup | None:
        """The group of a node that no listing holds. A miss is not remembered."""
        groups = self.served
        if group_id := group_of_placeholder(node.provider_id):
            return groups.get(group_id)
        if node.name.startswith(SIMULATED_PREFIX) and (
            group_id := group_of_simulated_node(node.name, groups)
        ):
            return groups[group_id]
        for backend in self.backends:
            group = groups.get(backend.group_hint(node) or "")
            if group and group.backend is backend:
                return group
        return None
