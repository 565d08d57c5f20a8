"""A fresh read arrives for a write that is due: decide what to send."""

from typing import NamedTuple

from scalebridge.backend import (
    BackendError,
    Conflict,
    Group,
    Instance,
    OutcomeUnknown,
    Unavailable,
)
from scalebridge.fleet.model.admit import check_maximum, check_minimum
from scalebridge.fleet.model.effects import Reinstated
from scalebridge.fleet.model.events import ReadForWrite
from scalebridge.fleet.model.lag import Operation, Request, digest, failure_digest, live_digests
from scalebridge.fleet.model.named_orders import batch_of
from scalebridge.fleet.model.observe import apply_read
from scalebridge.fleet.model.placeholders import MOST_UNFILLED
from scalebridge.fleet.model.refusal import Refusal
from scalebridge.fleet.model.retry import due_writes, expire, retry_later
from scalebridge.fleet.model.state import GroupState
from scalebridge.fleet.model.transition import Transition
from scalebridge.fleet.model.writes import (
    GROWTH_LIFE,
    Cancellation,
    Growth,
    Phase,
    Removal,
    Send,
)


class Call(NamedTuple):
    """What to ask of the backend."""

    send_id: str
    request: Request
    group: Group
    instances: list[Instance]
    order_ids: list[str]


def cleared_call(state: GroupState, send_id: str) -> Call | None:
    """The call that was planned under this id, if the journal has taken it."""
    send = state.send
    if not (send and send.id == send_id and send.own and send.recorded):
        return None
    instances = list(named_machines(state).values())
    order_ids = batch_of(state, send.request) if state.rules.batch_size else []
    return Call(send.id, send.request, state.read, instances, order_ids)


def named_machines(state: GroupState) -> dict[str, Instance]:
    """Those of the removal that is on its way, in the order of its request."""
    machines: dict[str, Instance] = {}
    for write in state.writes.values():
        if isinstance(write, Removal) and write.phase is Phase.SENT:
            machines |= state.machines.live(write.machines)
    return machines


def plan(t: Transition, event: ReadForWrite) -> None:
    state, read = t.state, event.read
    taken = isinstance(read, Group) and apply_read(t, read, event.began, fresh=True)
    expire(t)
    due = {write.id: write for write in due_writes(state, t.now.steady)}
    if not (write := due.get(event.write_id)):
        return
    if isinstance(read, BackendError):
        # A read cannot leave a write in doubt, whatever the backend calls its failure.
        error = Unavailable(str(read), code=read.code) if isinstance(read, OutcomeUnknown) else read
        retry_later(t, write, error, read=True)
    elif not taken:
        retry_later(t, write, Conflict("the cloud's reads lag behind the last write"))
    elif isinstance(write, Growth):
        _plan_growth(t, write, [w for w in due.values() if isinstance(w, Growth)], event.request_id)
    elif isinstance(write, Removal):
        removals = [w for w in due.values() if isinstance(w, Removal)]
        _plan_removal(t, write, removals, event.request_id)
    elif isinstance(write, Cancellation):
        t.update(write, Phase.RECORDING)
        _start(t, event.request_id, "cancel", write.amount, [])


def _plan_growth(t: Transition, write: Growth, due: list[Growth], new_id: str) -> None:
    state, group = t.state, t.state.read
    write = _merged(t, write, due)
    size = group.target - state.cancelled - len(state.being_removed())
    try:
        check_maximum(state, size, len(write.placeholders))
    except Refusal as refusal:
        t.fail(write, refusal)
        return
    if cancellation := state.cancellation:
        if not (rest := _after_cancellation(t, write, cancellation)):
            return
        write = rest
    count = len(write.placeholders)
    if group.target + count > state.bounds[1]:
        retry_later(t, write, Conflict("earlier removals have not made room yet"))
    else:
        t.update(write, Phase.RECORDING)
        earlier = write.unanswered
        repeated_id = earlier.id if earlier and earlier.amount == count else None
        amount = min(count, state.rules.batch_size or count)
        _start(t, new_id, "grow", amount, live_digests(group), repeated_id)


def _after_cancellation(t: Transition, write: Growth, cancellation: Cancellation) -> Growth | None:
    """Returns what can be sent now. On top of cancelled capacity, an order would buy twice."""
    refused = t.now.steady < t.state.cancelling_refused_until
    if refused or t.now.wall >= write.expires_at - GROWTH_LIFE / 2:
        if write.id not in t.state.callers:
            return _reinstate(t, write, cancellation)
        t.promise(write.id)  # first, so that the journal holds the order until it holds the rest
    retry_later(t, t.state.writes[write.id], Conflict("earlier orders have not been cancelled yet"))
    return None


def _reinstate(t: Transition, write: Growth, cancellation: Cancellation) -> Growth | None:
    """Fill an order from the cancelled capacity that the cloud still has. Returns its rest."""
    covered = write.placeholders[: cancellation.amount]
    t.effects.append(Reinstated(covered))
    if amount := cancellation.amount - len(covered):
        t.update(cancellation, amount=amount)
    else:
        t.drop(cancellation)
    if len(covered) < len(write.placeholders):
        return t.accept_part(write, len(covered))
    t.accept(write)
    return None


def _merged(t: Transition, first: Growth, due: list[Growth]) -> Growth:
    """On a slow cloud, acknowledged orders sent one by one would expire in the queue."""
    state = t.state
    if first.id in state.callers or first.unanswered:
        return first
    for other in due:
        if other.id != first.id and other.id not in state.callers:
            placeholders = first.placeholders + other.placeholders
            if state.read.target + len(placeholders) <= state.bounds[1]:
                expires_at = max(first.expires_at, other.expires_at)
                taken = (first.taken + other.taken)[-MOST_UNFILLED:]
                first = t.update(
                    first, placeholders=placeholders, taken=taken, expires_at=expires_at
                )
                t.drop(other)
    return first


def _plan_removal(t: Transition, first: Removal, due: list[Removal], new_id: str) -> None:
    """The autoscaler deletes in many small calls at once, so send those due together."""
    state = t.state
    size = state.read.target - state.cancelled
    named: dict[str, Instance] = {}
    for write in [first] if first.unbatched else [each for each in due if not each.unbatched]:
        machines = state.machines.live(write.machines)
        try:
            if machines.keys() - write.fake_nodes:
                check_minimum(state, size - len(named), len(machines.keys() - named.keys()))
        except Refusal as refusal:
            t.fail(write, refusal)
            continue
        t.update(write, Phase.RECORDING, last_sent=len(machines))
        named |= machines
    if named:
        _start(t, new_id, "remove", len(named), [digest(each) for each in named.values()])


def _start(
    t: Transition,
    new_id: str,
    operation: Operation,
    amount: int,
    machines: list[int],
    repeated_id: str | None = None,
) -> None:
    state, group = t.state, t.state.read
    failure = failure_digest(group.failure)
    request = Request(
        repeated_id or new_id,
        operation,
        amount,
        group.target,
        group.unfilled,
        failure,
        (*machines,),
    )
    state.send = Send(id=new_id, request=request, own=True, recorded=False, since=t.now.steady)
    state.in_charge = True
