"""Corrects templates from real nodes, and keeps what it learned in the cluster."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

import structlog

from scalebridge.backend import Clock, Machine, is_device
from scalebridge.fleet.directory import Directory
from scalebridge.fleet.lesson import Lesson, NewerFormat
from scalebridge.fleet.marking import is_warming, lacking
from scalebridge.fleet.nodes import Cluster, Node
from scalebridge.fleet.state import GroupState

log = structlog.get_logger()

# Discovery tools go on adding labels for a while after a node joins.
_MATURE = 60.0
_PER_NODE = re.compile(
    r"^scalebridge/|^cluster-autoscaler\.kubernetes\.io/|hostname|timestamp|instance-id|serial"
    r"|uuid|upgrade-state|exclude-from-external-load-balancers"
)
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
        self._loaded = False

    def load(self) -> None:
        """What is stored wins, so a standby replica stays current and an operator can delete it."""
        lessons, problems = {}, {}
        for key, text in self._cluster.load_lessons().items():
            try:
                lessons[key] = Lesson.decode(text)
            except ValueError as error:
                problems[key] = error
                if key not in self._problems:
                    log.warning("a learned template is not used", key=key, reason=str(error))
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
        lesson = before or Lesson(instance_type=described.instance_type, image=described.image)
        if not lesson.is_for(described):
            lesson = Lesson(instance_type=described.instance_type, image=described.image, since=now)

        healthy = [
            node
            for machine, node in nodes.items()
            if node.ready
            and node.allocatable.get("memory")
            and min(node.created_at + 1, state.roster.ordered_at.get(machine, now)) >= lesson.since
            and _is_same_type(node, described)
            and not is_warming(state, machine, node, gpu_label, now)
            and lacking(node, profile.required, profile, self._cluster) == []
            and all(node.allocatable.get(name) for name in profile.devices)
        ]
        if teachers := [node for node in healthy if now - node.created_at > _MATURE] or healthy:
            lesson = _distil(lesson, teachers)
        if lesson != before and (before or lesson.capacity):
            self._lessons = {**self._lessons, key: lesson}
            self._unsaved[key] = state.id

    def apply(self) -> None:
        states = list(self._directory.groups.values())
        own = {state: self._lessons.get(storage_key(state.id)) for state in states}
        by_model = {
            _model(state): lesson
            for state, lesson in own.items()
            if lesson and lesson.fits(state.view.profile.described)
        }
        for state, lesson in own.items():
            described = state.view.profile.described
            if not (lesson and lesson.fits(described)) and described.instance_type:
                lesson = _borrowed(by_model.get(_model(state)))
            with state.lock:
                state.learn(lesson)


def _is_same_type(node: Node, described: Machine) -> bool:
    expected = described.node_labels("node").get(_INSTANCE_TYPE, "").lower()
    return not expected or node.labels.get(_INSTANCE_TYPE, expected).lower() == expected


def _distil(lesson: Lesson, nodes: Sequence[Node]) -> Lesson:
    """Keep what all the nodes agree on, and the least of each resource."""
    values: dict[str, set[str]] = {}
    for node in nodes:
        for key, value in node.labels.items():
            values.setdefault(key, set()).add(value)
    values = {key: seen for key, seen in values.items() if not _PER_NODE.search(key)}
    unstable = lesson.unstable | {key for key, seen in values.items() if len(seen) > 1}
    labels = {
        key: nodes[0].labels[key]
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


def _borrowed(lesson: Lesson | None) -> Lesson | None:
    """A twin's hardware is this group's too. Its labels, devices and pod limit need not be."""
    if lesson is None:
        return None
    capacity = {k: n for k, n in lesson.capacity.items() if not is_device(k) and k != "pods"}
    return replace(lesson, capacity=capacity, labels={})
