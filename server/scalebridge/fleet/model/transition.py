"""One step in the making, with the moves that every handler shares."""

from dataclasses import replace
from typing import Any, TypeVar

from scalebridge.backend import BackendError, Failure, OutOfCapacity
from scalebridge.fleet.model.effects import Effect, Reply, WriteAccepted, WriteFailed
from scalebridge.fleet.model.instant import Instant
from scalebridge.fleet.model.placeholders import (
    MOST_UNFILLED,
    Placeholders,
    new_placeholders,
    with_failure,
)
from scalebridge.fleet.model.refusal import Refusal
from scalebridge.fleet.model.state import Cancelled, Change, GroupState, Keys, Withdrawn
from scalebridge.fleet.model.writes import (
    CANCELLATION_LIFE,
    NEXT_PHASES,
    REMOVAL_LIFE,
    Cancellation,
    Growth,
    Phase,
    Removal,
    Write,
)

W = TypeVar("W", bound=Write)

# The autoscaler deletes a failed placeholder again in its very next loop.
_AFTER_REFUSED_CANCELLATION = 60.0
_AT_THE_CLOUD = (Phase.RECORDING, Phase.SENT, Phase.UNKNOWN)


class Transition:
    __slots__ = ("effects", "now", "state")

    def __init__(self, state: GroupState, now: Instant) -> None:
        self.state = state.copy()
        self.now = now
        self.effects: list[Effect] = []

    # Writes

    def put(self, write: W) -> W:
        self.state.writes = {**self.state.writes, write.id: write}
        return write

    def drop(self, write: Write) -> None:
        self.state.writes = {k: each for k, each in self.state.writes.items() if k != write.id}

    def update(self, write: W, phase: Phase | None = None, **fields: Any) -> W:
        """The one place where a write changes its phase."""
        if phase and phase is not write.phase:
            assert phase in NEXT_PHASES[write.phase], f"{write.phase} cannot become {phase}"
            fields["phase"] = phase
        return self.put(replace(write, **fields))

    def in_phase(self, phase: Phase) -> list[Write]:
        return [write for write in self.state.writes.values() if write.phase is phase]

    def requeue(self, write: W, **fields: Any) -> W | None:
        """The cloud does not have it. Returns None if nothing of it is wanted any more."""
        if isinstance(write, Growth):
            fields["cancelled"] = 0
            if not fields.get("placeholders", write.placeholders):
                self.promise(write.id)
                self.drop(write)
                return None
        return self.update(write, Phase.QUEUED, **fields)

    def accept(self, write: Write) -> None:
        """The cloud has all of it."""
        if write.phase is not Phase.ACCEPTED and not (isinstance(write, Removal) and write.begun):
            self.effects.append(WriteAccepted(write))
        # The call of a removal that needed no request is refused if it cannot be recorded.
        refusable = write.id in self.state.callers and write.phase is Phase.QUEUED
        renewal = self.now.wall + REMOVAL_LIFE
        write = self.update(write, Phase.ACCEPTED, begun=True, expires_at=renewal)
        if not isinstance(write, Removal):
            self.drop(write)
        if isinstance(write, Growth):
            self.state.unfilled += write.placeholders
            self.withdraw_from_cloud(write.cancelled)
        if not refusable:
            self.cancel_named_with(write)
        self.promise(write.id)

    def accept_part(self, write: Growth, count: int) -> Growth:
        """The cloud has the first units of an order. Returns its rest."""
        part, rest = write.placeholders[:count], write.placeholders[count:]
        self.state.unfilled += part
        taken = (write.taken + part)[-MOST_UNFILLED:]
        return self.update(write, placeholders=rest, taken=taken, begun=True)

    def fail(self, write: Write, cause: BackendError | Refusal) -> None:
        """Give a queued write up, and tell whoever can still be told."""
        state = self.state
        refusal = cause if isinstance(cause, Refusal) else Refusal.of(state.id, cause)
        failure = _failure_of(cause)
        if isinstance(write, Growth) and write.begun:
            self.promise(write.id)  # a call that fails must not have bought
        write = self.update(state.writes[write.id], Phase.FAILED)
        if state.callers.get(write.id) is False:
            self.effects.append(WriteFailed(write, str(refusal), failure))
            self.refuse(write, refusal)
            return
        if isinstance(write, Growth):
            failed = with_failure(write.placeholders, failure)
            self.update(write, placeholders=failed, unanswered=None)
        else:
            self.drop(write)
        self.cancel_named_with(write)
        if isinstance(write, Cancellation):
            state.unfilled += with_failure(self.new_placeholders(write.amount), state.read.failure)
            self.pause_cancelling()
        kept = state.machines.live(write.machines) if isinstance(write, Removal) else {}
        self.effects.append(
            WriteFailed(write, str(refusal), failure, len(kept) * write.acknowledged)
        )

    def pause_cancelling(self) -> None:
        self.state.cancelling_refused_until = self.now.steady + _AFTER_REFUSED_CANCELLATION

    # Callers

    def promise(self, call_id: str) -> None:
        """If that call is waiting, it hears OK as soon as the journal has this state."""
        state = self.state
        if state.callers.get(call_id) is False:
            state.callers = {**state.callers, call_id: True}
            if write := state.writes.get(call_id):
                self.update(write, acknowledged=True)

    def reply(self, call_id: str, refusal: Refusal | None = None) -> None:
        state = self.state
        state.callers = {key: due for key, due in state.callers.items() if key != call_id}
        write = state.writes.get(call_id)
        self.effects.append(Reply(call_id, refusal, not write or write.phase is Phase.ACCEPTED))

    def refuse(self, write: Write, refusal: Refusal) -> None:
        self.drop(write)
        if isinstance(write, Growth):
            # By its placeholders, as another replica may have joined it to an order of its own.
            self.note(Cancelled(frozenset([each.key for each in write.placeholders]), 0))
        else:
            self.note(Withdrawn(write.id))
        self.reply(write.id, refusal)

    def note(self, change: Change) -> None:
        self.state.unrecorded += (change,)

    # Placeholders

    def new_placeholders(self, count: int) -> Placeholders:
        if count <= 0:
            return ()
        self.state.batches += 1
        return new_placeholders(f"{self.state.token}{self.state.batches:x}", count, self.now.wall)

    def cancel_named_with(self, write: Write | None) -> bool:
        """For a removal that can no longer be refused. Returns whether anything was cancelled."""
        changes = len(self.state.unrecorded)
        if isinstance(write, Removal):
            self.cancel_by_id(write.placeholder_ids)
        return len(self.state.unrecorded) > changes

    def cancel_by_id(self, provider_ids: frozenset[str]) -> None:
        if provider_ids:
            listed, group_id = self.state.placeholders(), self.state.id
            self.cancel(frozenset(p.key for p in listed if p.provider_id(group_id) in provider_ids))

    def cancel(self, keys: Keys) -> None:
        state = self.state
        in_flight: Placeholders = ()

        def others(placeholders: Placeholders) -> Placeholders:
            return tuple([each for each in placeholders if each.key not in keys])

        for write in state.writes.values():
            if isinstance(write, Growth):
                if write.taken:
                    write = self.update(write, taken=others(write.taken))
                left = others(write.placeholders)
                if not (count := len(write.placeholders) - len(left)):
                    continue
                if any(each.id == write.id for each in state.recorded.writes):
                    in_flight += tuple([each for each in write.placeholders if each.key in keys])
                if write.phase in _AT_THE_CLOUD:
                    self.update(write, placeholders=left, cancelled=write.cancelled + count)
                elif left:
                    self.update(write, placeholders=left)
                else:
                    self.promise(write.id)
                    self.drop(write)
        on_order = len(state.unfilled)
        state.unfilled, state.given_up = others(state.unfilled), others(state.given_up)
        self.withdraw_from_cloud(on_order - len(state.unfilled))
        if keys:
            self.note(Cancelled(keys, on_order - len(state.unfilled), in_flight))

    def withdraw_from_cloud(self, count: int) -> None:
        if not count:
            return
        expires_at = self.now.wall + CANCELLATION_LIFE
        if write := self.state.cancellation:
            self.update(write, amount=write.amount + count, expires_at=expires_at)
        else:
            self.put(
                Cancellation(
                    id=Cancellation.ID,
                    caller="scalebridge",
                    acknowledged=True,
                    amount=count,
                    expires_at=expires_at,
                )
            )


def _failure_of(cause: BackendError | Refusal) -> Failure:
    return Failure(
        code=cause.code if isinstance(cause, BackendError) else cause.code.name,
        message=str(cause),
        out_of_capacity=isinstance(cause, OutOfCapacity),
    )
