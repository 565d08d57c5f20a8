"""Each kind of write, in each phase in which a kill can find it."""

import time
from dataclasses import dataclass
from functools import partial

from tests.crash import calls
from tests.crash.calls import PATIENCE
from tests.crash.group import Dropped
from tests.crash.oracle import expect
from tests.crash.restart import ON_ITS_WAY, Moment
from tests.support.client import stand_in
from tests.support.waiting import eventually

_MACHINES, _UNFILLED, _COUNT, _LAG = 3, 3, 2, 14


@dataclass(frozen=True)
class Phase:
    request: str
    acknowledged: bool = True

    @property
    def takes_effect(self):
        return self.acknowledged or self.request == "late"


PHASES = {
    "admitted": Phase("unsent", acknowledged=False),
    "acknowledged": Phase("unsent"),
    "dropped": Phase("dropped"),
    "dropped-no-ok": Phase("dropped", acknowledged=False),
    "late": Phase("late"),
    "late-no-ok": Phase("late", acknowledged=False),
    "unanswered": Phase("unanswered"),
    "lagging": Phase("lagging"),
}


def killed_in(name, kind, phase, run):
    unfilled = _UNFILLED if kind == "cancel" else 0
    group = run.cloud.add_group(name, _MACHINES, unfilled)
    if phase.request == "unsent":
        group.hold_reads(until=run.stopped)

    yield Moment.STARTED
    group.wait_until_idle()
    named, write = _prepare(kind, run.client, group)
    size_before = group.size()
    arrived, _ = group.on_next_write(_hook(phase.request, run, group))

    # A cancellation can take long to be sent, and an accepted write must not wait for the lock.
    is_first = phase.request == "lagging" if run.cloud.has_one_lock else kind == "cancel"
    yield Moment.WRITING_FIRST if is_first else Moment.WRITING
    if phase.acknowledged:
        write()
    else:
        answer = calls.in_background(calls.code_of, write, timeout=PATIENCE)
        eventually(lambda: calls.target(run.client, group) != size_before, PATIENCE)
    if phase.request != "unsent" and not (phase.request == "dropped" and run.cloud.has_one_lock):
        assert arrived.wait(PATIENCE), "it was never sent"
    if phase.request in ("unanswered", "lagging"):
        eventually(lambda: group.size() != size_before, PATIENCE)

    yield Moment.STOPPED
    if phase.request == "unsent":
        assert not arrived.is_set()
    if not phase.acknowledged:
        assert answer.result() == "UNAVAILABLE", "the caller was answered before the kill"

    yield Moment.RESTARTED
    assert calls.order(run.client, group, 1) == "OK"
    done = _COUNT if phase.takes_effect else 0
    outcome = {
        "grow": {"bought": done + 1, "may_fail": _COUNT * (phase == PHASES["dropped-no-ok"])},
        "remove": {"bought": 1, "removed": named if done else ()},
        "cancel": {"bought": 0, "unfilled": unfilled - done + 1},
    }
    expect(run.client, group, **outcome[kind], lasting_until=run.last_resend)


def _prepare(kind, client, group):
    """Return the machines that the write names, and the call that makes it."""
    if kind == "grow":
        return (), partial(client.increase, group.id, _COUNT)
    if kind == "cancel":
        listed = eventually(lambda: calls.placeholders(client, group), PATIENCE)
        return (), partial(client.delete, group.id, *(stand_in(i.id) for i in listed[:_COUNT]))
    # One machine is one request on every cloud. A cloud that chose would take the first or last.
    named = sorted(group.machines())[1:2]
    group.drain(*named)
    return named, partial(client.delete, group.id, *named)


def _hook(request, run, group):
    def dropped(carry_out):
        run.stopped.wait()
        raise Dropped

    def late(carry_out):
        lands_at = time.monotonic() + ON_ITS_WAY - 1
        run.stopped.wait()
        time.sleep(max(lands_at - time.monotonic(), 0))
        return carry_out()

    def unanswered(carry_out):
        carry_out()
        dropped(carry_out)

    return {
        "unsent": lambda carry_out: carry_out(),
        "dropped": dropped,
        "late": late,
        "unanswered": unanswered,
        "lagging": group.lagging(_LAG),
    }[request]


# A cancellation is answered at once, so no kill finds its caller waiting.
CASES = {
    f"{kind}-{name}": partial(killed_in, f"{kind}-{name}", kind, phase)
    for kind in ("grow", "remove", "cancel")
    for name, phase in PHASES.items()
    if phase.acknowledged or kind != "cancel"
}

# A cloud without groups is never sent a cancellation.
SERVER_CASES = {name: case for name, case in CASES.items() if not name.startswith("cancel")}


def _ending_in(*endings):
    return {name: case for name, case in CASES.items() if name.endswith(endings)}


# The simulated cloud carries out one write at a time, so each unanswered one takes a kill of its
# own. It lives in the process, so no request can land late.
SIMULATED_RUNS = [
    _ending_in("admitted", "acknowledged", "dropped", "dropped-no-ok"),
    _ending_in("grow-unanswered", "lagging"),
    _ending_in("remove-unanswered"),
    _ending_in("cancel-unanswered"),
]
