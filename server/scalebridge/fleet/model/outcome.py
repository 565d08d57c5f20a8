"""The backend's call has ended: enter what it achieved, and what is to be tried again."""

import math

from scalebridge.backend import (
    BackendError,
    Conflict,
    NotFound,
    OutcomeUnknown,
    OutOfCapacity,
    Rejected,
    Throttled,
    Unavailable,
)
from scalebridge.fleet.model import named_orders
from scalebridge.fleet.model.effects import OutcomeLost, PollSoon
from scalebridge.fleet.model.events import Answered
from scalebridge.fleet.model.lag import SETTLE_TIME, LagGuard, Request, digest
from scalebridge.fleet.model.plan import named_machines
from scalebridge.fleet.model.refusal import explain
from scalebridge.fleet.model.retry import extended, removal_failed, retry_later
from scalebridge.fleet.model.transition import Transition
from scalebridge.fleet.model.writes import (
    GROWTH_LIFE,
    REMOVAL_LIFE,
    Cancellation,
    Growth,
    Phase,
    Removal,
    Write,
)


def answer(t: Transition, event: Answered) -> None:
    state, request, error = t.state, event.request, event.error
    applied = request.amount if error is None else min(error.applied, request.amount)
    if named_order := bool(state.rules.batch_size and request.operation == "grow"):
        applied = len(event.created)
    if applied == request.amount:
        error = None
    unknown = isinstance(error, OutcomeUnknown)
    if unknown or applied:
        _guard(t, event.send_id, request if unknown else request.first(applied), sure=not unknown)
    if applied or not isinstance(error, Throttled | Conflict | Unavailable):
        t.effects.append(PollSoon())
    if not (state.send and state.send.id == event.send_id):
        return  # another replica took the sender for dead, and reads will settle it
    settling = (SETTLE_TIME + state.rules.read_lag) * unknown
    _extend_orders(t, t.now.steady - state.send.since + settling)
    state.send = None
    if request.operation == "remove":
        gone, named = frozenset(request.machines[:applied]), named_machines(state).items()
        state.machines = state.machines.deleting([key for key, m in named if digest(m) in gone])
    if error and unknown:
        t.effects.append(OutcomeLost(explain(error)))

    writes = t.in_phase(Phase.SENT)
    for write_id in [each.id for each in writes]:
        write = state.writes[write_id]
        if named_order and isinstance(write, Growth):
            named_orders.end_batch(t, write, event)
        elif (
            (isinstance(write, Removal) and not state.machines.live(write.machines))
            or (isinstance(write, Cancellation) and applied == write.amount)
            or (isinstance(write, Growth) and error is None)
        ):
            t.accept(write)
        else:
            rest = _without_applied(t, write, applied) if applied else write
            if error is None:
                t.requeue(rest)  # more was cancelled meanwhile
            elif unknown:
                _leave_unknown(t, rest, request, applied, error)
            elif queued := t.requeue(rest):
                _refused(t, queued, error, shared=len(writes) > 1)
    if applied and request.operation == "grow":
        state.cancelling_refused_until = -math.inf  # the cloud's minimum may no longer bind


def _guard(t: Transition, send_id: str, request: Request, *, sure: bool) -> None:
    state = t.state
    earlier = [guard.followed_by(request) for guard in state.guards if guard.id != send_id]
    guard = LagGuard.after(send_id, request, state.rules.read_lag, t.now, sure=sure)
    state.guards = tuple([each for each in (*earlier, guard) if each.until > t.now.steady])
    state.written_at = t.now.order


def _extend_orders(t: Transition, waited: float) -> None:
    for write in t.in_phase(Phase.QUEUED):
        if (expires_at := extended(write, waited)) != write.expires_at:
            t.update(write, expires_at=expires_at)


def _without_applied(t: Transition, write: Write, applied: int) -> Write:
    """The rest of a write that the cloud took in part. It goes to the back of the queue."""
    if isinstance(write, Growth):
        t.promise(write.id)  # it has bought, so its call can no longer fail
        write = t.state.writes[write.id]
    t.drop(write)
    if isinstance(write, Growth):
        unwanted = max(applied - len(write.placeholders), 0)
        t.withdraw_from_cloud(unwanted)
        return t.update(
            t.accept_part(write, applied),
            cancelled=write.cancelled - unwanted,
            unanswered=None,
            delays=0,
            expires_at=max(write.expires_at, t.now.wall + GROWTH_LIFE / 2),
        )
    if isinstance(write, Cancellation):
        return t.update(write, amount=max(write.amount - applied, 0), delays=0)
    assert isinstance(write, Removal)
    if len(t.state.machines.live(write.machines)) == write.last_sent:
        return t.update(write, delays=0)
    return t.update(write, delays=0, failures=0, expires_at=t.now.wall + REMOVAL_LIFE)


def _leave_unknown(
    t: Transition, write: Write, request: Request, applied: int, error: BackendError
) -> None:
    if isinstance(write, Removal):
        t.update(write, Phase.UNKNOWN, error=error)
        return
    if applied:
        # With no id, as what is left is no longer the same request.
        target = request.target + (applied if isinstance(write, Growth) else -applied)
        request = request._replace(id="", amount=request.amount - applied, target=target)
    if not isinstance(write, Growth):
        t.update(write, Phase.UNKNOWN, error=error, unanswered=request)
        return
    # The first wait for reads to settle it does not count against its life.
    expires_at = extended(write, 0 if write.unanswered else SETTLE_TIME + t.state.rules.read_lag)
    t.update(write, Phase.UNKNOWN, error=error, unanswered=request, expires_at=expires_at)


def _refused(t: Transition, write: Write, error: BackendError, *, shared: bool) -> None:
    if not (isinstance(write, Removal) and isinstance(error, Rejected | NotFound | OutOfCapacity)):
        retry_later(t, write, error)
    elif shared:
        t.update(write, unbatched=True)
    elif isinstance(error, NotFound) and not write.failures:
        # The machine may have gone since the read, which the next one will show.
        t.update(write, failures=1, unbatched=True)
    elif t.state.callers.get(write.id) is False:
        t.fail(write, error)
    else:
        removal_failed(t, write, error)
