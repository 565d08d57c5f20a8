"""Checks a write against what the autoscaler has been told, and enters it in the books."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scalebridge.backend import Instance, NodeRef
from scalebridge.fleet.directory import STAND_IN_ANNOTATION, Directory, is_stand_in
from scalebridge.fleet.gateway import machine_key
from scalebridge.fleet.refusal import Code, Refusal
from scalebridge.fleet.slots import MOST_UNFILLED, Stage, group_of_placeholder
from scalebridge.fleet.state import GROWTH_LIFE, REMOVAL_LIFE, GroupState
from scalebridge.fleet.template import SIMULATED_PREFIX
from scalebridge.fleet.writes import Growth, Removal, Ticket

# Callers can invent these ids, and each is kept until the cloud has been read.
_UNLISTED_TEXT = 200_000


@dataclass(frozen=True, slots=True)
class Admitted:
    """A write that passed its checks."""

    ticket: Ticket | None = None
    then: Callable[[], None] = lambda: None

    def wait(self, timeout: float) -> bool:
        """Return False if the cloud has not answered yet and the write goes on, or raise."""
        finished = self.ticket.wait(timeout) if self.ticket else True
        self.then()
        return finished


def admit_growth(state: GroupState, delta: int, caller: str, outage: Refusal | None) -> Admitted:
    with state.lock:
        view = state.view
        check_maximum(state, view.target, delta)
        if len(view.placeholders) + delta > MOST_UNFILLED:
            message = f"group {state.id}: at most {MOST_UNFILLED} machines can be on order at once"
            raise Refusal(Code.OUT_OF_RANGE, message)
        if outage:
            raise outage
        write = Growth(
            caller=caller,
            expires=state.clock.monotonic() + GROWTH_LIFE,
            slots=state.slots.add(delta, Stage.QUEUED),
        )
        state.writes.append(write)
        state.publish()
    return Admitted(write.ticket)


def admit_cancellation(state: GroupState, count: int) -> Admitted:
    """Never refused for the cloud's sake: a refusal here ends the loop for every group."""
    with state.lock:
        wanted = sorted(state.slots.wanted(), key=lambda slot: slot.failure is None)
        if not wanted:
            raise Refusal(
                Code.FAILED_PRECONDITION,
                f"group {state.id} has no unfilled capacity to cancel; "
                "its machines go only through DeleteNodes",
            )
        _cancel(state, [slot.id for slot in wanted[:count]])
    return Admitted()


def admit_removal(
    state: GroupState,
    nodes: Sequence[NodeRef],
    directory: Directory,
    caller: str,
    outage: Refusal | None,
) -> Admitted:
    placeholders: list[str] = []
    machines: dict[str, Instance] = {}
    unlisted: set[str] = set()
    stand_ins: set[str] = set()
    with state.lock:
        roster = state.roster
        for node in nodes:
            key = state.gateway.fold(machine_key(node.provider_id, node.name))
            if node.name.startswith(SIMULATED_PREFIX):
                # A copy of a live node keeps that node's provider id.
                raise _refuse(state, f"{node.name} exists only in the autoscaler's simulation")
            if group_of_placeholder(node.provider_id) == state.id:
                placeholders.append(node.provider_id)
            elif key in roster.machines:
                if node.annotations.get(STAND_IN_ANNOTATION) == "create-error" and (
                    key in roster.node_ids
                ):
                    raise _refuse(state, f"{node.provider_id} is a node, and has not been drained")
                machines[key] = roster.machines[key]
            elif (owner := directory.resolve(node)) and owner is not state:
                raise _refuse(state, f"node {node.name or key} belongs to group {owner.id}")
            elif roster.has_departed(key):
                continue
            elif owner:
                unlisted.add(key)
            else:
                raise _refuse(state, f"node {node.name or key} is not one of its machines")
            if is_stand_in(node):
                stand_ins.add(key)

        # A repeat of a removal that may yet be refused needs an answer of its own.
        removals = [write for write in state.writes if isinstance(write, Removal)]
        promised = {key for write in removals if not write.ticket.open for key in write.machines}
        machines = {k: m for k, m in roster.live(machines).items() if k not in promised}
        if (new := machines.keys() - state.view.doomed) - stand_ins:
            wanted = {entry.id for entry in state.view.placeholders}.intersection(placeholders)
            check_minimum(state, state.view.target - len(wanted), len(new))
        if not (machines or unlisted):
            _cancel(state, placeholders)
            return Admitted()
        if outage:
            raise outage
        if unlisted and _unlisted_bulk(unlisted, *(w.unlisted for w in removals)) > _UNLISTED_TEXT:
            message = f"group {state.id}: too many removals of unlisted machines await the cloud"
            raise Refusal(Code.UNAVAILABLE, message)
        write = Removal(
            caller=caller,
            expires=state.clock.monotonic() + REMOVAL_LIFE,
            machines=machines,
            unlisted=unlisted,
            stand_ins=stand_ins,
            nodeless={key for key in stand_ins if key not in roster.node_ids},
            named_at=state.clock.now(),
        )
        state.writes.append(write)
        state.publish()
    # The placeholders wait for the answer, so that a refused batch changes nothing.
    return Admitted(write.ticket, then=lambda: _cancel(state, placeholders))


def check_maximum(state: GroupState, size: int, delta: int) -> None:
    if size + delta > (limit := state.view.profile.max_size):
        raise Refusal(
            Code.OUT_OF_RANGE,
            f"group {state.id}: adding {delta} to {size} would pass its maximum of {limit}",
        )


def check_minimum(state: GroupState, size: int, count: int) -> None:
    if size - count < (limit := state.view.profile.min_size):
        raise _refuse(state, f"removing {count} of {size} would go under its minimum of {limit}")


def _unlisted_bulk(*batches: set[str]) -> int:
    return sum(max(len(key), 200) for batch in batches for key in batch)


def _cancel(state: GroupState, slot_ids: Sequence[str]) -> None:
    if slot_ids:
        with state.lock:
            state.slots.cancel(slot_ids)
            state.publish()


def _refuse(state: GroupState, reason: str) -> Refusal:
    return Refusal(Code.FAILED_PRECONDITION, f"group {state.id}: {reason}; nothing was removed")
