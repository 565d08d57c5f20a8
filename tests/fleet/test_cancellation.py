import pytest

from scalebridge.backend import Conflict, Failure, Rejected, Unavailable
from tests.support.cloud import LOST_REPLY
from tests.support.fleet import SteppedFleet, fake_node_ref, refusal


@pytest.fixture(autouse=True)
def two_unfilled(cloud, fleet):
    cloud.capacity = 5
    fleet.poll()


@pytest.mark.parametrize(("delta", "size"), [(-2, 3), (2, 3), (-1, 4), (-4, 3), (-(2**31), 3)])
def test_either_sign_lowers_the_target_by_no_more_than_is_unfilled(cloud, fleet, delta, size):
    fleet.cancel("a", delta)
    assert fleet.target() == size
    fleet.run(2)
    assert (cloud.writes, len(cloud.live)) == ([("size", size)], 3)


def test_with_nothing_unfilled_it_is_refused(fleet):
    fleet.cancel("a", -2)
    with refusal("FAILED_PRECONDITION", "no unfilled capacity"):
        fleet.cancel("a", -1)


def test_a_machine_that_arrives_first_is_kept(cloud, fleet):
    fleet.cancel("a", -2)
    cloud.stock = 4
    cloud.progress()
    fleet.run(2)
    assert (cloud.writes, len(cloud.live), fleet.target()) == ([("size", 4)], 4, 4)


def test_it_succeeds_while_the_cloud_is_down_and_follows_later(cloud, fleet):
    cloud.read_script.extend([Unavailable("down")] * 40)
    fleet.poll()
    assert fleet.cancel("a", -1).wait(0)
    assert fleet.remove("a", [fake_node_ref(fleet.placeholders()[0])], "test").wait(0)
    assert fleet.target() == 3
    fleet.run(600, step=10)
    assert cloud.writes == [("size", 3)]


def test_a_lost_reply_does_not_cancel_twice(cloud, fleet):
    cloud.write_script.append(LOST_REPLY)
    fleet.cancel("a", -1)
    fleet.run(60)
    assert (cloud.writes, fleet.target()) == ([("size", 4)], 4)


def test_growth_cancelled_before_it_is_sent_never_reaches_the_cloud(cloud, fleet):
    fleet.order(2)
    fleet.cancel("a", -4)
    fleet.run(3)
    assert cloud.writes == [("size", 3)]


def test_growth_waits_for_the_room_that_a_cancellation_makes(cloud, fleet):
    cloud.write_script.extend([Conflict("busy")] * 3)
    fleet.cancel("a", -2)
    fleet.order(5)
    fleet.run(10)
    assert cloud.writes[3:] == [("size", 3), ("size", 8)]


@pytest.mark.parametrize("placeholder", [None, "scalebridge://a/unfilled-from-before-a-restart"])
def test_deleting_a_placeholder_again_changes_nothing(fleet, placeholder):
    first = fleet.placeholders()[0]
    for provider_id in (first, placeholder or first):
        assert fleet.group_for_node(fake_node_ref(provider_id)).id == "a"
        fleet.remove("a", [fake_node_ref(provider_id)], "test").wait(0)
    assert fleet.target() == 4


def test_growth_does_not_order_cancelled_capacity_anew(cloud, fleet):
    cloud.write_script.extend([Conflict("busy")] * 3)
    fleet.cancel("a", -2)
    fleet.order(1)
    fleet.run(10)
    assert cloud.writes[3:] == [("size", 3), ("size", 4)]


def test_one_that_the_cloud_refuses_ends_and_delays_nothing(cloud, fleet):
    cloud.failure = failure = Failure(code="NoStock", out_of_capacity=True)
    cloud.write_script.append(Rejected("it is at its own minimum"))
    fleet.cancel("a", -2).wait(0)
    fleet.run(1)
    counted = fleet.sample(
        "scalebridge_writes_total", group="a", operation="cancel", outcome="failed"
    )
    assert (counted, fleet.failures(), fleet.group("a").open_writes) == (1, [failure] * 2, 0)

    # The autoscaler deletes the failed placeholders again at once.
    fleet.remove("a", list(map(fake_node_ref, fleet.placeholders())), "test").wait(0)
    fleet.run(30)
    assert (len(cloud.writes), fleet.target()) == (1, 3)
    assert fleet.managed("a").is_done_sending()
    fleet.order(3)
    fleet.run(2)
    assert (cloud.writes[1:], fleet.target()) == ([("size", 6)], 6)

    # After growth the cloud's minimum may no longer bind, so the next does not wait its minute.
    fleet.cancel("a", -1).wait(0)
    fleet.run(2)
    assert cloud.writes[2:] == [("size", 5)]


def never_cancel(fleet, error):
    def cancel(*arguments):
        raise error

    fleet.managed("a").backend.backend.cancel = cancel


@pytest.mark.parametrize("error", [Rejected("only grows"), Conflict("busy"), Unavailable("500")])
@pytest.mark.parametrize("delta", [1, 2, 3])
@pytest.mark.parametrize("pause", [0, 20, 895])
def test_an_order_takes_over_what_cannot_be_cancelled(cloud, fleet, error, delta, pause):
    """`pause` puts the order before the first refusal, after it, and just before the expiry."""
    never_cancel(fleet, error)
    fleet.cancel("a", -2).wait(0)
    for _ in range(pause // 5):
        fleet.run(5, step=5)
        if fleet.placeholders():
            fleet.cancel("a", -2).wait(0)
    fleet.order(delta)
    ordered = set(fleet.placeholders())
    fleet.run(90)
    assert cloud.writes == [("size", 6)] * (delta == 3)
    assert (fleet.group("a").committed, fleet.failures()) == (max(5, 3 + delta), [])
    assert len(ordered.intersection(fleet.placeholders())) == delta


def test_a_caller_that_waits_hears_ok_at_once_and_a_restart_keeps_its_order(cloud, fleet):
    never_cancel(fleet, Rejected("only grows"))
    for _ in range(2):
        fleet.cancel("a", -2).wait(0)
        fleet.run(1)
    reply = fleet.grow("a", 2, "test")
    fleet.write()
    assert reply._reply.done()
    fleet.run(2)
    restarted = SteppedFleet(cloud.backend(), store=fleet.store)
    restarted.run(120)
    assert (cloud.writes, restarted.target()) == ([], 5)


def test_one_that_the_cloud_keeps_putting_off_ends_too(cloud, fleet):
    cloud.write_script.extend([Conflict("busy")] * 999)
    fleet.cancel("a", -2).wait(0)
    fleet.run(920, step=10)
    assert (fleet.target(), fleet.group("a").open_writes) == (5, 0)


def test_one_that_the_cloud_keeps_putting_off_is_logged(cloud, fleet, capsys):
    never_cancel(fleet, Conflict("a machine is starting"))
    fleet.cancel("a", -2)
    fleet.run(45)
    assert "put off" not in capsys.readouterr().out
    fleet.run(120)
    assert capsys.readouterr().out.count("put off for a minute: Conflict: a machine is") == 1
