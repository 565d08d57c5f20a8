"""What the autoscaler sees, as plain data for people and their scripts."""

from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from scalebridge.backend import format_quantity
from scalebridge.fleet.fleet import Fleet
from scalebridge.fleet.holds import deadline_of
from scalebridge.fleet.state import GroupState
from scalebridge.fleet.view import tally


def report_groups(fleet: Fleet) -> dict[str, Any]:
    waiting = fleet.waiting_for()
    return {
        "gpu_label": fleet.gpu_label(),
        "groups": [_group(fleet, state) for state in fleet.directory.groups.values()],
        "backends": [
            {"name": name, "problem": poller.problem() or "no answer yet" * (name in waiting)}
            for name, poller in fleet.pollers.items()
        ],
    }


def report_templates(fleet: Fleet) -> dict[str, Any]:
    """Each group's template, in the shape of a Node."""
    templates = {view.id: fleet.template(view.id) for view in fleet.groups()}
    return {
        group_id: {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": template.name,
                "labels": dict(sorted(template.labels.items())),
                "annotations": dict(template.annotations),
            },
            "spec": {
                "taints": [
                    {"key": taint.key, "value": taint.value, "effect": taint.effect}
                    for taint in template.taints
                ]
            },
            "status": {
                "capacity": _quantities(template.capacity),
                "allocatable": _quantities(template.allocatable),
            },
        }
        for group_id, template in templates.items()
    }


def _group(fleet: Fleet, state: GroupState) -> dict[str, Any]:
    view, now = state.view, state.clock.now()
    profile, entries = view.profile, list(view.entries(state.roster.node_ids))
    failures = Counter(entry.failure for entry in entries if entry.failure)
    outage = fleet.pollers[view.backend].outage(state)
    return {
        "id": view.id,
        "backend": view.backend,
        "min": profile.min_size,
        "max": profile.max_size,
        "target": view.target,
        **tally(entries),
        "devices": _quantities(profile.devices),
        "dra_driver": profile.machine.dra_driver,
        "hourly_price": profile.machine.hourly_price,
        "learned": profile.learned,
        "held": [
            {"node": hold.node_name, "seconds_left": round(deadline_of(state, key) - now)}
            for key, hold in fleet.holds.held(state).items()
        ],
        "failures": [
            {"code": failure.code, "message": failure.message, "count": count}
            for failure, count in failures.items()
        ],
        "problems": [*profile.warnings, *([str(outage)] if outage else [])],
    }


def _quantities(amounts: Mapping[str, Decimal]) -> dict[str, str]:
    return {name: format_quantity(amount) for name, amount in sorted(amounts.items())}
