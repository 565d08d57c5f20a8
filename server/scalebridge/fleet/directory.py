"""Finds groups by id and by node. Lookups take no lock."""

import threading
from functools import partial

from scalebridge.backend import NodeRef
from scalebridge.fleet.gateway import Gateway, machine_key
from scalebridge.fleet.nodes import Node
from scalebridge.fleet.slots import group_of_placeholder
from scalebridge.fleet.state import GroupState
from scalebridge.fleet.template import SIMULATED_PREFIX, group_of_simulated_node

STAND_IN_ANNOTATION = "k8s.io/cluster-autoscaler/fake-node-reason"


def is_stand_in(node: NodeRef) -> bool:
    """Whether the autoscaler made this node up, for an instance that has none."""
    return STAND_IN_ANNOTATION in node.annotations


class DuplicateGroup(Exception):
    pass


class Directory:
    def __init__(self, gateways: list[Gateway]) -> None:
        self._gateways = gateways
        self._lock = threading.Lock()
        self._index: dict[str, GroupState] = {}
        self._indexed: dict[str, set[str]] = {}
        self.groups: dict[str, GroupState] = {}

    def check_free(self, group_id: str, backend: str) -> None:
        if other := self.groups.get(group_id):
            first, second = sorted((other.gateway.name, backend))
            raise DuplicateGroup(
                f"backends {first!r} and {second!r} both have a group with the id {group_id!r}; "
                "give one of them a `prefix`"
            )

    def add(self, state: GroupState) -> None:
        with self._lock:
            self.check_free(state.id, state.gateway.name)
            self.groups = dict(sorted({**self.groups, state.id: state}.items()))
            self._indexed[state.id] = set()
        with state.lock:
            state.listeners.append(partial(self._reindex, state))
            self._reindex(state)

    def remove(self, state: GroupState) -> None:
        with self._lock:
            self.groups = {key: other for key, other in self.groups.items() if other is not state}
            self._unindex(self._indexed.pop(state.id))

    def find_machine(self, node: NodeRef | Node) -> tuple[GroupState, str] | None:
        """The group that lists this node's machine, and its key there."""
        key = machine_key(node.provider_id, node.name)
        if state := self._index.get(key):
            return state, key
        key = key.lower()
        if (state := self._index.get(key)) and state.gateway.backend.ids_ignore_case:
            return state, key
        return None

    def count_machines(self, state: GroupState) -> int:
        """How many machines lead to this group. One that two groups list leads to the first."""
        return len(self._indexed.get(state.id, ()))

    def resolve(self, node: NodeRef) -> GroupState | None:
        found = self.find_machine(node)
        return found[0] if found else self.infer(node)

    def infer(self, node: NodeRef) -> GroupState | None:
        """The group of a node that no listing holds. A miss is not remembered."""
        groups = self.groups
        if group_id := group_of_placeholder(node.provider_id):
            return groups.get(group_id)
        if node.name.startswith(SIMULATED_PREFIX) and (
            group_id := group_of_simulated_node(node.name, groups)
        ):
            return groups[group_id]
        for gateway in self._gateways:
            state = groups.get(gateway.group_hint(node) or "")
            if state and state.gateway is gateway:
                return state
        return None

    def _reindex(self, state: GroupState) -> None:
        keys = state.view.machines.keys()
        with self._lock:
            if self.groups.get(state.id) is not state or self._indexed[state.id] == keys:
                return
            self._unindex(self._indexed[state.id] - keys)
            self._indexed[state.id] = {k for k in keys if self._index.setdefault(k, state) is state}
            if len(self._indexed[state.id]) < len(keys):
                other = next(self._index[k] for k in keys if self._index[k] is not state)
                state.warn_once(f"some of its machines are also in group {other.id}; serve one")

    def _unindex(self, keys: set[str]) -> None:
        for key in keys:
            del self._index[key]
