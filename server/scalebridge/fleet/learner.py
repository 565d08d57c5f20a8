"""Corrects templates from real nodes, and keeps what it learned in the cluster."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

import structlog

from scalebridge.backend import Clock, Machine, Pacer
from scalebridge.fleet.directory import Directory
from scalebridge.fleet.holds import RELEASED, TIMED_OUT
from scalebridge.fleet.lesson import Lesson, NewerFormat
from scalebridge.fleet.marking import is_warming, lacking
from scalebridge.fleet.nodes import Cluster, Node
from scalebridge.fleet.profile import Profile
from scalebridge.fleet.state import GroupState

log = structlog.get_logger()

# Discovery tools go on adding labels for a while after a node joins.
_MATURE = 60.0
_PER_NODE = re.compile(
    r"^scalebridge/|^cluster-autoscaler\.kubernetes\.io/|hostname|timestamp|instance-id|serial"
    r"|uuid|upgrade-state|exclude-from-external-load-balancers"
)
_UNLEARN_AFTER = 3
_ZONE = "topology.kubernetes.io/zone"
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"


def storage_key(group_id: str) -> str:
    readable = re.sub(r"[^-A-Za-z0-9_]+", "-", group_id)[-100:]
    return f"{readable}.{hashlib.sha256(group_id.encode()).hexdigest()[:8]}.json"


class Learner:
    def __init__(self, directory: Directory, cluster: Cluster, clock: Clock) -> None:
        self._directory = directory
        self._cluster = cluster
        self._clock = clock
        self._lessons: dict[str, Lesson] = {}
        self._unsaved: dict[str, str] = {}
        self._problems: dict[str, ValueError] = {}
        self._short_nodes: dict[str, set[str]] = {}
        self._loaded = False
        self._decoded: dict[str, Lesson] = {}
        self._applied: object = None

    def load(self) -> None:
        """What is stored wins, so a standby replica stays current and an operator can delete it."""
        lessons, problems, decoded = {}, {}, {}
        for key, text in self._cluster.load_lessons().items():
            try:
                lessons[key] = decoded[text] = self._decoded.get(text) or Lesson.decode(text)
            except ValueError as error:
                problems[key] = error
                if key not in self._problems:
                    log.warning("a learned template is not used", key=key, reason=str(error))
        self._decoded = decoded
        unsaved = {key: self._lessons[key] for key in self._unsaved if self._loaded}
        self._unsaved = {key: self._unsaved[key] for key in unsaved}
        self._lessons, self._problems, self._loaded = lessons | unsaved, problems, True

    def save(self) -> None:
        # Until the store has been read, a write could replace what it alone knows.
        for key, group_id in list(self._unsaved.items()) if self._loaded else []:
            if not isinstance(self._problems.get(key), NewerFormat):
                self._cluster.save_lesson(key, self._lessons[key].encode(group_id))
            del self._unsaved[key]

    def study(self, state: GroupState, nodes: Mapping[str, Node], gpu_label: str) -> None:
        """`nodes` are the group's, by the key of their machine."""
        profile, key, now = state.view.profile, storage_key(state.id), self._clock.now()
        described = profile.described
        # With no description at all, a change of type or image cannot be told from an outage.
        if not profile.policy.learn or not (described.resources or described.instance_type):
            return
        before = self._lessons.get(key)
        lesson = before or Lesson.blank(described, profile.policy)
        if not lesson.is_for(described, profile.policy):
            lesson = Lesson.blank(described, profile.policy, since=now)

        healthy = [
            node
            for machine, node in nodes.items()
            if node.ready
            and node.allocatable.get("memory")
            and min(node.created_at + 1, state.roster.ordered_at.get(machine, now)) >= lesson.since
            and _is_same_type(node, described)
            and not is_warming(state, machine, node, gpu_label, now)
            and lacking(node, profile.required, profile, self._cluster) == []
        ]
        healthy = self._with_learned_devices(state, healthy)
        mature = [node for node in healthy if now - node.created_at > _MATURE]
        if healthy:
            lesson = _distil(lesson, mature or healthy, described, settled=len(mature) > 1)
        if lesson != before and (before or lesson.capacity):
            self._lessons = {**self._lessons, key: lesson}
            self._unsaved[key] = state.id

    def lesson_of(self, state: GroupState) -> Lesson | None:
        return self._lessons.get(storage_key(state.id))

    def has_settled(self, state: GroupState, nodes: Mapping[str, Node], gpu_label: str) -> bool:
        """Whether `study` would go on finding the same in these nodes, however much time passes."""
        now = self._clock.now()
        return not any(
            now - node.created_at <= _MATURE or is_warming(state, machine, node, gpu_label, now)
            for machine, node in nodes.items()
        )

    def apply(self) -> None:
        states = self._directory.groups.values()
        inputs = self._lessons, [(state, state.view.profile) for state in states]
        if inputs == self._applied:
            return
        self._applied = inputs
        own: dict[GroupState, Lesson | None] = {}
        for state in map(Pacer(), states):
            lesson, profile = self.lesson_of(state), state.view.profile
            own[state] = (
                lesson if lesson and lesson.fits(profile.described, profile.policy) else None
            )
        lenders = {_model(s): lesson for s, lesson in own.items() if lesson and _can_lend(lesson)}
        for state, lesson in own.items():
            if lesson is None and state.view.profile.described.instance_type:
                lender = lenders.get(_model(state))
                lesson = lender and _borrow(lender, state.view.profile)
            with state.lock:
                state.learn(lesson)

    def _with_learned_devices(self, state: GroupState, nodes: list[Node]) -> list[Node]:
        """One node without a device that nobody declared is faulty; several mean it is gone."""
        profile = state.view.profile
        if whole := [n for n in nodes if not lacking(n, profile.devices, profile, self._cluster)]:
            self._short_nodes.pop(state.id, None)
            return whole
        short = self._short_nodes.setdefault(state.id, set())
        short.update(node.uid for node in nodes if node.annotations.get(RELEASED) == TIMED_OUT)
        return [node for node in nodes if node.uid in short] if len(short) >= _UNLEARN_AFTER else []


def _is_same_type(node: Node, described: Machine) -> bool:
    expected = described.node_labels("node").get(_INSTANCE_TYPE, "").lower()
    return not expected or node.labels.get(_INSTANCE_TYPE, expected).lower() == expected


def _distil(lesson: Lesson, nodes: Sequence[Node], described: Machine, *, settled: bool) -> Lesson:
    """Keep what all the nodes agree on, and the least of each resource."""
    zone = described.node_labels("node").get(_ZONE)
    values: dict[str, set[str]] = {}
    for node in nodes:
        own_zone = node.labels.get(_ZONE)
        for key, value in node.labels.items():
            is_local = value == own_zone or "zone" in key or "topology" in key
            if not (is_local and zone and zone != own_zone):
                values.setdefault(key, set()).add(value)
    values = {key: seen for key, seen in values.items() if not _PER_NODE.search(key)}
    differing = {key for key, seen in values.items() if len(seen) > 1}
    # One node left over cannot show that a label has become stable.
    unstable = frozenset(differing) if settled else lesson.unstable | differing
    labels = {
        key: min(values[key])
        for key in values.keys() - unstable
        if all(node.labels.get(key, node.name) != node.name for node in nodes)
    }
    return replace(
        lesson,
        capacity=_least([node.capacity for node in nodes]),
        allocatable=_least([node.allocatable for node in nodes]),
        labels=labels,
        unstable=unstable,
    )


def _least(amounts: Sequence[Mapping[str, Decimal]]) -> dict[str, Decimal]:
    shared = [name for name in amounts[0] if all(name in each for each in amounts)]
    return {name: min(each[name] for each in amounts) for name in shared}


def _model(state: GroupState) -> object:
    machine = state.view.profile.described
    shape = (frozenset(machine.resources.items()), frozenset(machine.reserved.items()))
    return state.gateway.name, machine.instance_type, machine.image, shape


def _can_lend(lesson: Lesson) -> bool:
    """Huge pages are a group's own choice, and come out of its allocatable memory."""
    return not any(n for name, n in lesson.capacity.items() if name.startswith("hugepages-"))


def _borrow(lesson: Lesson, profile: Profile) -> Lesson:
    """A twin's hardware is this group's too. Its labels, devices and pod limit need not be."""
    described = profile.described
    shared = {"cpu", "memory", *({"ephemeral-storage"} & described.resources.keys())}
    capacity = {
        name: amount
        for name, amount in lesson.capacity.items()
        if name in shared or name.startswith("hugepages-")
    }
    return replace(
        Lesson.blank(described, profile.policy),
        capacity=capacity,
        allocatable={name: n for name, n in lesson.allocatable.items() if name in capacity},
    )
