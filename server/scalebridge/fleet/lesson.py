"""What a group's real nodes have shown, and the form in which that is stored."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Self

from scalebridge.backend import Machine, format_quantity, parse_quantity

VERSION = 1


class NewerFormat(ValueError):
    pass


@dataclass(frozen=True, slots=True, kw_only=True)
class Lesson:
    instance_type: str
    image: str

    since: float = 0
    """When the type or image last changed. Older machines say nothing of the new ones."""

    capacity: Mapping[str, Decimal] = field(default_factory=dict)
    allocatable: Mapping[str, Decimal] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)

    unstable: frozenset[str] = frozenset()
    """Label keys that have had different values on different nodes."""

    def is_for(self, machine: Machine) -> bool:
        return (self.instance_type, self.image) == (machine.instance_type, machine.image)

    def fits(self, machine: Machine) -> bool:
        return bool(self.capacity) and self.is_for(machine)

    def correct(self, machine: Machine) -> Machine:
        known = machine.node_labels("node")
        # A group may span zones, and its template must keep to the one that the backend chose.
        labels = {k: v for k, v in self.labels.items() if not ("zone" in k and k in known)}
        held_back = {
            name: max(amount - self.allocatable.get(name, amount), Decimal(0))
            for name, amount in self.capacity.items()
        }
        return replace(
            machine,
            resources={**machine.resources, **self.capacity},
            reserved={**machine.reserved, **held_back},
            labels={**machine.labels, **labels},
        )

    def encode(self, group_id: str) -> str:
        document = {
            "version": VERSION,
            "group": group_id,
            "instance_type": self.instance_type,
            "image": self.image,
            "since": self.since,
            "capacity": {name: format_quantity(n) for name, n in self.capacity.items()},
            "allocatable": {name: format_quantity(n) for name, n in self.allocatable.items()},
            "labels": dict(self.labels),
            "unstable": sorted(self.unstable),
        }
        return json.dumps(document, sort_keys=True, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> Self:
        """Raise ValueError for anything but a whole lesson."""
        try:
            document = json.loads(text)
            if document["version"] > VERSION:
                raise NewerFormat(f"it has format {document['version']}, from a later release")
            lesson = cls(
                instance_type=document["instance_type"],
                image=document["image"],
                since=float(document["since"]),
                capacity={k: parse_quantity(v) for k, v in document["capacity"].items()},
                allocatable={k: parse_quantity(v) for k, v in document["allocatable"].items()},
                labels=dict(document["labels"]),
                unstable=frozenset(document["unstable"]),
            )
            lesson.correct(Machine(resources={}))
        except (KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"it is damaged ({type(error).__name__}: {error})") from None
        return lesson
