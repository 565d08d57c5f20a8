"""Logs and counts how writes end."""

from collections.abc import Container

import structlog

from scalebridge.fleet.model import effects
from scalebridge.fleet.model.writes import Removal, Write
from scalebridge.fleet.observability.metrics import Metrics

log = structlog.get_logger()


def report(
    group_id: str, effect: effects.Effect, metrics: Metrics, waiting: Container[str]
) -> None:
    """The writes in `waiting` have a caller, whose own log line tells the outcome."""
    match effect:
        case effects.WriteAccepted(write):
            metrics.writes.labels(group_id, write.operation, "accepted").inc()
            if write.id not in waiting:
                log.info(f"{_kind(write)} reached the cloud", **_about(group_id, write))
        case effects.WriteFailed(write, reason, _, machines_kept):
            metrics.writes.labels(group_id, write.operation, "failed").inc()
            metrics.removals_abandoned.labels(group_id).inc(machines_kept)
            if write.acknowledged or write.id not in waiting:
                log.error(f"{_kind(write)} failed", reason=reason, **_about(group_id, write))
        case effects.Reinstated(placeholders):
            message = "an order took over capacity that could not be cancelled"
            log.info(message, group=group_id, count=len(placeholders))
        case effects.OutcomeLost(reason):
            log.warning("outcome unknown, reading again", group=group_id, reason=reason)
        case effects.MachineSpared(key, why):
            metrics.removals_abandoned.labels(group_id).inc()
            log.warning(why, group=group_id, machine=key)


def _kind(write: Write) -> str:
    return "acknowledged write" if write.acknowledged else "unanswered write"


def _about(group_id: str, write: Write) -> dict[str, object]:
    about = {"group": group_id, "operation": write.operation, "caller": write.caller}
    return (
        {**about, "machines": sorted(write.machines)} if isinstance(write, Removal) else {**about}
    )
