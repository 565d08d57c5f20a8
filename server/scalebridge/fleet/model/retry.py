"""When a queued write is tried next, and when it is given up."""

import math

from scalebridge.backend import BackendError, Conflict, Throttled, Unavailable, back_off
from scalebridge.fleet.model.effects import Warn
from scalebridge.fleet.model.refusal import Code, Refusal, explain
from scalebridge.fleet.model.state import GroupState
from scalebridge.fleet.model.transition import Transition
from scalebridge.fleet.model.writes import (
    LONGEST_GROWTH_LIFE,
    Cancellation,
    Growth,
    Phase,
    Removal,
    Write,
)

REMOVAL_ATTEMPTS = 5
_DEFAULT_THROTTLE = 5.0
_TRIES_WHILE_CALLER_WAITS = 3
_DELAYS_IN_A_MINUTE = 13


def due(state: GroupState, write: Write) -> float:
    at = write.due
    if throttled := state.throttled_until:
        at = max(at, throttled.get("read", at), throttled.get(write.throttle_key, at))
    return max(at, state.cancelling_refused_until) if isinstance(write, Cancellation) else at


def sendable(state: GroupState) -> list[tuple[float, Write]]:
    """The writes that could go next, oldest first, each with when it may."""
    if state.send or not state.writes:
        return []
    writes: list[Write] = list(state.writes.values())
    # Any other write would hide whether growth that got no answer has landed.
    writes = [each for each in writes if isinstance(each, Growth) and each.unanswered] or writes
    quiet = max([g.quiet_until for g in state.guards if g.quiet], default=-math.inf)
    return [(max(due(state, w), quiet), w) for w in writes if w.phase is Phase.QUEUED]


def due_writes(state: GroupState, steady: float) -> list[Write]:
    return [write for at, write in sendable(state) if at <= steady]


def retry_later(t: Transition, write: Write, error: BackendError, *, read: bool = False) -> None:
    """Nothing was written: try again later, or give up if trying cannot help."""
    state, now = t.state, t.now.steady
    at = now + back_off(write.delays + 1, first=0.1, longest=10)
    if isinstance(error, Conflict) and state.guards:
        # If a guard is the cause, the first read after its end will do.
        at = min([at, *(guard.until for guard in state.guards if guard.until > now)])
    write = t.update(write, error=error, delays=write.delays + 1, due=at)
    caller_waits = state.callers.get(write.id) is False
    if isinstance(error, Throttled):
        until = now + (error.retry_after or _DEFAULT_THROTTLE)
        key = "read" if read else write.throttle_key
        state.throttled_until = {**state.throttled_until, key: until}
    elif isinstance(error, Conflict):
        if write.delays == _DELAYS_IN_A_MINUTE:
            t.effects.append(Warn(f"a write has been put off for a minute: {explain(error)}"))
    elif isinstance(write, Cancellation) and (read or isinstance(error, Unavailable)):
        t.effects.append(Warn(f"unfilled capacity is not cancelled yet: {explain(error)}"))
    elif isinstance(error, Unavailable):
        if caller_waits and write.delays >= _TRIES_WHILE_CALLER_WAITS:
            t.fail(write, error)
    elif _is_kept_for_an_order(t, write):
        t.pause_cancelling()
    elif caller_waits or not isinstance(write, Removal):
        t.fail(write, error)


def _is_kept_for_an_order(t: Transition, write: Write) -> bool:
    """A waiting order takes a cancellation's capacity over, or else would be added to it."""
    queued = t.in_phase(Phase.QUEUED) if isinstance(write, Cancellation) else ()
    return any(isinstance(each, Growth) for each in queued)


def removal_failed(t: Transition, write: Removal, error: BackendError) -> None:
    failures = write.failures + 1
    at = t.now.steady + back_off(failures, first=2, longest=60)
    write = t.update(write, Phase.QUEUED, unbatched=True, error=error, failures=failures, due=at)
    if failures >= REMOVAL_ATTEMPTS:
        t.fail(write, error)


def extended(write: Write, waited: float) -> float:
    """When it expires, after it has waited this long for another request."""
    if not (isinstance(write, Growth) and write.placeholders and waited >= 1):
        return write.expires_at
    latest = write.placeholders[-1].ordered_at + LONGEST_GROWTH_LIFE
    return max(min(write.expires_at + waited, latest), write.expires_at)


def expire(t: Transition) -> None:
    """Give up the queued writes that can no longer be sent in time, or that nobody awaits."""
    state, now = t.state, t.now
    for write in t.in_phase(Phase.QUEUED):
        if write.id not in state.writes or _is_kept_for_an_order(t, write):
            continue
        expires_at = extended(write, now.steady - state.send.since if state.send else 0)
        if not (write.acknowledged or write.id in state.callers):
            reason = "its call was cut off before it had reached the cloud"
        elif now.wall + max(due(state, write) - now.steady, 0) > expires_at:
            cause = explain(write.error) if write.error else "the cloud is slow or throttling"
            reason = f"the write could not be sent in time: {cause}"
        else:
            continue
        t.fail(write, Refusal(Code.UNAVAILABLE, f"group {state.id}: {reason}"))
