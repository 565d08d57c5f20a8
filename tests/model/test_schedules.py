"""A seeded share of the model's fault schedules, and proof that they catch defects."""

from collections import Counter
from dataclasses import replace

import pytest

from scalebridge.fleet.journal import codec
from scalebridge.fleet.model import events, lag, named_orders, outcome, plan, recording
from scalebridge.fleet.model import step as model
from scalebridge.fleet.model.transition import Transition
from scalebridge.fleet.model.writes import NEXT_PHASES
from tests.model.replica import Replica, Store
from tests.model.run import over_their_caps, play, run
from tests.model.servers import ServerSchedule

COUNT = 3000


def test_every_promise_holds_and_every_move_between_phases_is_made(monkeypatch):
    moves, update = set(), Transition.update

    def noted(self, write, phase=None, **fields):
        moves.add((write.phase, phase))
        return update(self, write, phase, **fields)

    monkeypatch.setattr(Transition, "update", noted)
    counts, failures = run(range(1, COUNT + 1))
    assert (failures, over_their_caps(counts, COUNT)) == ({}, [])
    assert moves >= {(phase, to) for phase, following in NEXT_PHASES.items() for to in following}
    for name in ("restarts", "takeovers", "reloads", "store faults", "lost updates", "two groups"):
        assert counts[name] > COUNT / 5, name


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(1023331, id="a read from before a removed machine came"),
        pytest.param(1138060, id="a removal that only an old read has settled"),
        pytest.param(1288096, id="another replica's removal that never arrived"),
        pytest.param(2033954, id="a cancelled unit that another replica's part has bought"),
        pytest.param(2235357, id="the same, for an order that was still queued here"),
        pytest.param(2710079, id="the same, for an order that was merged with a later one"),
        pytest.param(2013468, id="one unit that both replicas cancel"),
        pytest.param(2537091, id="the same, beside capacity that only an old read shows"),
        pytest.param(2834233, id="a bought unit that an old list of machines hides"),
        pytest.param(3003744, id="a bought unit that both replicas cancel"),
        pytest.param(2403856, id="a part of an order, of which another replica has cancelled some"),
        pytest.param(2449674, id="a part of an order, and a cancellation that a kill cut off"),
        pytest.param(2852810, id="a part that holds what another replica has cancelled"),
        pytest.param(2867527, id="the same, where that was a whole order"),
        pytest.param(2859458, id="the same, where the part took over cancelled capacity"),
    ],
)
def test_a_rare_schedule_holds(seed):
    assert run([seed])[1] == {}


def test_a_seed_replays_its_schedule():
    traces = [[], [], []]
    for seed, trace in zip((3, 3, 4), traces, strict=True):
        play(seed, Counter(), trace)
    assert traces[0] == traces[1] != traces[2]


def _storing(patch, change):
    save = Store.save
    patch.setattr(Store, "save", lambda *all: save(*all[:-1], change(all[-1])))


def no_record_before_a_send(patch):
    def unsent(record):
        writes = [write for write in record.writes if write.phase != "sent"]
        return replace(record, writes=tuple(writes), send=None)

    _storing(patch, unsent)


def no_record_before_an_ok(patch):
    def sent_only(record):
        return replace(record, writes=tuple(w for w in record.writes if w.phase != "queued"))

    _storing(patch, sent_only)


def no_record_of_accepted_writes(patch):
    _storing(patch, lambda record: replace(record, guards=()))


def monotonic_time_in_the_record(patch):
    encode = codec._encode_guard
    patch.setattr(codec, "_encode_guard", lambda guard: encode(guard) | {"ends_at": guard.until})


def lagging_reads_are_trusted(patch):
    patch.setattr("scalebridge.fleet.model.lag.LagGuard.rejects", lambda *_: False)


def no_compare_and_set(patch):
    record = Replica.record

    def overwrite(self, group):
        self._versions[group] = self.run.store.versions(group)
        record(self, group)

    patch.setattr(Replica, "record", overwrite)


def no_heartbeat(patch):
    def only_watch(t, event):
        if t.state.send and not t.state.send.own:
            recording.watch_send(t, event)

    patch.setitem(model._HANDLERS, events.Tick, only_watch)


def no_wait_for_a_late_request(patch):
    patch.setattr(lag, "SETTLE_TIME", 0.01)


def a_part_taken_for_nothing(patch):
    def answer(t, event):
        if event.error:
            event.error.applied = 0
        outcome.answer(t, event)

    patch.setattr(model, "answer", answer)


def a_part_taken_for_more(patch):
    def answer(t, event):
        if event.error and event.error.applied:
            event.error.applied += 1
        outcome.answer(t, event)

    patch.setattr(model, "answer", answer)


def nothing_is_reinstated(patch):
    patch.setattr(plan, "_reinstate", lambda t, write, cancellation: write)


def reinstated_before_it_is_recorded(patch):
    patch.setattr(plan, "_after_cancellation", plan._reinstate)


def a_refused_write_stays(patch):
    patch.setattr(Transition, "refuse", lambda t, write, refusal: t.reply(write.id, refusal))
    for module in (model, plan):
        patch.setattr(module, "expire", lambda t: None)


@pytest.mark.parametrize(
    ("defect", "symptom"),
    [
        (no_record_before_a_send, "overwrote the size"),
        (no_record_before_an_ok, "an acknowledged order was lost"),
        (no_record_before_an_ok, "an acknowledged removal was lost"),
        (no_record_before_an_ok, "an acknowledged cancellation was lost"),
        (no_record_of_accepted_writes, "overwrote the size"),
        (no_record_of_accepted_writes, "a restart changed the target"),
        (monotonic_time_in_the_record, "overwrote the size"),
        (lagging_reads_are_trusted, "overwrote the size"),
        (no_compare_and_set, "overwrote the size"),
        (no_heartbeat, "overwrote the size"),
        (no_wait_for_a_late_request, "overwrote the size"),
        (a_part_taken_for_nothing, "bought twice"),
        (a_part_taken_for_more, "an acknowledged order was lost"),
        (nothing_is_reinstated, "on top of cancelled capacity"),
        (reinstated_before_it_is_recorded, "an acknowledged order was lost"),
        (a_refused_write_stays, "bought for a call that was refused"),
    ],
    ids=lambda each: getattr(each, "__name__", each),
)
def test_they_catch(monkeypatch, defect, symptom):
    defect(monkeypatch)
    problems = (run([seed])[1].get(seed, "") for seed in range(1, COUNT + 1))
    assert any(symptom in problem for problem in problems)


def test_every_promise_holds_on_a_cloud_without_groups():
    counts, failures = run(range(1, 1501), ServerSchedule)
    assert (failures, over_their_caps(counts, 1500)) == ({}, [])


def no_look_for_names(patch):
    patch.setattr(named_orders, "take_arrivals", lambda t, instances: None)


@pytest.mark.parametrize(
    ("defect", "symptom"),
    [
        (no_look_for_names, "bought twice"),
        (no_wait_for_a_late_request, "bought twice"),
        (no_record_before_a_send, "an acknowledged order was lost"),
    ],
    ids=lambda each: getattr(each, "__name__", each),
)
def test_they_catch_on_a_cloud_without_groups(monkeypatch, defect, symptom):
    defect(monkeypatch)
    problems = (run([seed], ServerSchedule)[1].get(seed, "") for seed in range(1, COUNT + 1))
    assert any(symptom in problem for problem in problems)
