"""Fault schedules, through boto3 and the fake cloud."""

from functools import partial

import pytest

from scalebridge_aws.writer import Writer
from tests.aws.world import AwsWorld, SharedSession
from tests.support import defects
from tests.support.safety import MIN
from tests.support.schedule_runs import check_caught, check_schedules, play


@pytest.fixture
def world(loopback_only):
    return partial(AwsWorld, SharedSession())


def test_fault_schedules(world):
    check_schedules(world, 50)


@pytest.mark.parametrize("seed", [pytest.param(703975, id="a size that ours overwrote unseen")])
def test_a_rare_schedule_holds(world, seed):
    assert not play(world, seed).world.leftovers()


def test_a_seed_replays_its_schedule(world):
    assert play(world, 3).trace == play(world, 3).trace != play(world, 4).trace


def test_a_run_fails_if_an_excuse_passes_its_cap(world, monkeypatch):
    def excused(self):
        self.excuses.update(dict.fromkeys(AwsWorld.excuses, 3))

    monkeypatch.delenv("SCALEBRIDGE_TEST_EXAMPLES", raising=False)
    monkeypatch.setattr("tests.support.schedules.Schedule.play", excused)
    with pytest.raises(AssertionError, match="excused too often"):
        check_schedules(world, 2)


def a_size_is_written_too_low(monkeypatch):
    def reckless(self, group, count):
        self._set_desired(group, max(len(group.live) - 1, MIN))

    monkeypatch.setattr(Writer, "protect", lambda self, group: None)
    monkeypatch.setattr(Writer, "grow", reckless)


def a_cancellation_takes_all_that_is_unfilled(monkeypatch):
    cancel = Writer.cancel
    monkeypatch.setattr(Writer, "cancel", lambda self, seen, _: cancel(self, seen, seen.unfilled))


@pytest.mark.parametrize(
    ("defect", "symptom", "seed"),
    [
        (a_size_is_written_too_low, "lost without being named", 2),
        (a_cancellation_takes_all_that_is_unfilled, "more was withdrawn", 112),
        (defects.no_record_before_the_send, "bought", 16),
        (defects.no_record_before_the_ok_of_an_order, "an acknowledged order", 16),
        (defects.no_record_before_the_ok_of_a_removal, "an acknowledged removal", 5),
        (defects.monotonic_times_are_recorded, "writes are still open", 14),
        (defects.a_replica_saves_over_the_other, "bought", 41),
        (defects.a_refused_write_is_kept, "a refused call has bought", 20),
    ],
)
def test_they_catch(world, monkeypatch, defect, symptom, seed):
    defect(monkeypatch)
    check_caught(world, symptom, seed)
