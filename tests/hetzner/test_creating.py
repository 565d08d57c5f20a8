"""Orders, and what becomes of servers between the request and their first boot."""

import pytest

from scalebridge.backend import Context, InstanceState, NewServer, OutOfCapacity, SettingsError
from scalebridge.fleet.model.refusal import Refusal
from scalebridge_hetzner.api import Api
from tests.hetzner import resources
from tests.hetzner.cloud import CREATE, DELETE, GROUP, NOT_FOUND, THROTTLED, ApiError, Doom
from tests.hetzner.steps import ATTACH, IN_SUBNET, POWER_ON, buy, run, states
from tests.hetzner.wire import group
from tests.support.fleet import fake_node_ref, node_ref


def clear_failures(fleet):
    failed = [fake_node_ref(each.id) for each in fleet.instances("a") if each.failure]
    fleet.remove("a", failed, "test").wait(0)
    fleet.run(2)


def test_a_create_has_all_that_the_group_names(fleet, cloud):
    full = group(
        server_type="CAX11",
        location="NBG1",
        network="cluster",
        firewalls=["wall-21", 22, "21"],
        ssh_keys=["admin"],
        placement_group="spread",
        public_ipv4=False,
        server_labels={"team": "web"},
        labels={"pool": "a"},
        taints=["arm=yes:NoSchedule"],
    )
    buy(fleet(full, cluster="prod"))
    (request,) = cloud.sent(CREATE)
    assert request.body == {
        "name": cloud.bought[0]["name"],
        "server_type": "cax11",
        "location": "nbg1",
        "image": "ubuntu-24.04",
        "labels": {GROUP: "a", "scalebridge/cluster": "prod", "team": "web"},
        "start_after_create": True,
        "public_net": {"enable_ipv4": False, "enable_ipv6": True},
        "user_data": "#cloud-config\nruncmd: [join pool=a arm=yes:NoSchedule]\n",
        "networks": [7],
        "firewalls": [{"firewall": 21}, {"firewall": 22}],
        "ssh_keys": [31],
        "placement_group": 41,
    }
    assert cloud.bought[0]["image"]["architecture"] == "arm"


def test_a_server_that_is_off_on_its_way_up_is_not_stopped(fleet, cloud, clock):
    buy(running := fleet())
    assert states(running) == ["creating"]
    cloud.step()
    clock.sleep(200)
    running.poll()
    assert cloud.bought[0]["status"] == "off"
    assert states(running) == states(fleet()) == ["creating"]

    cloud.step()
    running.poll()
    assert states(running) == ["running"]
    cloud.shut_down(cloud.bought[0])
    running.poll()
    assert states(running) == ["stopped"]
    clock.sleep(20)
    assert states(fleet()) == ["stopped"]


def test_one_that_starts_between_the_listing_and_its_actions_is_not_stopped(fleet, cloud):
    buy(running := fleet())
    cloud.step()
    cloud.script["GET /actions"].append(cloud.step)
    running.poll()
    assert states(running) == ["creating"]


@pytest.mark.parametrize("listed_first", [True, False])
@pytest.mark.parametrize(
    ("doom", "stock"),
    [
        (Doom(), True),
        (Doom(removes=False), True),
        (Doom("start_server", "action_failed", removes=False), False),
    ],
)
def test_an_action_that_fails_later_shows(fleet, cloud, doom, stock, listed_first):
    running = fleet()
    cloud.dooms += [doom, None]
    running.order(2)
    running.write()
    if listed_first:
        running.poll()
    cloud.settle()
    running.run(30, 5)
    (failure,) = running.failures()
    assert (failure.code, failure.out_of_capacity) == (doom.code, stock)
    assert running.target() == 2

    clear_failures(running)
    cloud.settle()
    running.run(30, 5)
    assert states(running) == ["running"]
    assert running.target() == len(cloud.servers) == 1
    assert len(cloud.bought) == 2


@pytest.mark.parametrize("removes", [True, False])
def test_it_shows_after_a_restart_too(fleet, cloud, removes):
    cloud.dooms.append(Doom(removes=removes))
    buy(first := fleet())
    second = fleet(store=first.store)
    cloud.settle()
    second.run(20, 5)
    assert [each.code for each in second.failures()] == ["resource_unavailable"]


def test_it_outlasts_a_reload_and_ends_if_nobody_clears_it(fleet, backend, cloud, clock):
    cloud.dooms.append(Doom())
    buy(running := fleet())
    cloud.settle()
    running.reload(backend(context=Context(clock=clock, shared=running.backend.context.shared)))
    running.run(300, 30)
    assert states(running) == ["resource_unavailable"]
    running.run(400, 40)
    assert running.target() == 0


def test_an_action_that_the_batch_lacks_is_read_by_itself(fleet, cloud):
    cloud.dooms.append(Doom())
    buy(running := fleet())
    cloud.settle()
    cloud.script["GET /actions"].append(NOT_FOUND)
    running.poll()
    assert states(running) == ["resource_unavailable"]


def test_a_server_that_has_run_is_never_a_failed_creation(fleet, cloud, clock):
    cloud.dooms.append(Doom("shutdown_server", "action_failed", removes=False))
    buy(fleet())
    cloud.settle()
    cloud.shut_down(cloud.bought[0])
    clock.sleep(20)
    restarted = fleet()
    assert states(restarted) == ["stopped"]

    # Nor is one whose history has lost its beginning, or one that is old.
    cloud.actions = {k: a for k, a in cloud.actions.items() if a["status"] == "error"}
    assert states(fleet()) == ["stopped"]
    cloud.add("a", status="off")
    restarted.poll()
    assert states(restarted) == ["stopped"] * 2
    assert not restarted.backend.context.warnings


def test_one_that_runs_without_its_network_is_reported_and_kept(fleet, cloud):
    cloud.dooms.append(Doom("attach_to_network", "no_subnet_available", removes=False))
    buy(running := fleet(group(network="7")))
    cloud.settle()
    running.poll()
    assert states(running) == ["running"]
    (warning,) = running.backend.context.warnings
    assert "no_subnet_available" in warning


def test_a_server_is_attached_to_its_subnet_before_it_starts(fleet, cloud):
    buy(running := fleet(IN_SUBNET))
    (request,) = cloud.sent(CREATE)
    assert not request.body["start_after_create"]
    assert "networks" not in request.body
    seen = set()
    for _ in range(6):
        run(running, cloud, 5)
        seen.update(states(running))
    assert seen == {"creating", "running"}
    assert [each.body for each in cloud.sent(ATTACH)] == [{"network": 7, "ip_range": "10.0.1.0/24"}]
    assert [each.kind for each in cloud.requests if each.kind in (ATTACH, POWER_ON)] == [
        ATTACH,
        POWER_ON,
    ]


@pytest.mark.parametrize("code", ["forbidden", "resource_limit_exceeded"])
def test_a_server_whose_deletion_is_refused_is_still_started(fleet, cloud, code):
    buy(running := fleet(IN_SUBNET))
    running.poll()
    cloud.script[DELETE].append(ApiError(403, code))
    reply = running.remove("a", [node_ref(*cloud.live("a"))], "test")
    running.run(1)
    with pytest.raises(Refusal, match="refused"):
        reply.wait(0)
    run(running, cloud, 30)
    assert states(running) == ["running"]


def test_a_garbled_history_holds_up_only_its_own_server(fleet, cloud, monkeypatch):
    buy(running := fleet(IN_SUBNET), 3)
    page, first = Api.page, f"/servers/{min(cloud.servers)}/actions"

    def garbled(api, path, *others, **keywords):
        items, more = page(api, path, *others, **keywords)
        return items, 2 if path == first else more

    monkeypatch.setattr(Api, "page", garbled)
    run(running, cloud, 60)
    assert sorted(states(running)) == ["creating", "running", "running"]


@pytest.mark.parametrize("steps", [0, 1, 2])
def test_any_process_finishes_that_but_never_starts_a_stopped_server(fleet, cloud, clock, steps):
    buy(first := fleet(IN_SUBNET))
    for _ in range(steps):
        cloud.step()
        first.poll()
    run(second := fleet(), cloud, 30)
    assert states(second) == ["running"]
    assert cloud.counts()[ATTACH] == cloud.counts()[POWER_ON] == 1

    cloud.shut_down(cloud.bought[0])
    clock.sleep(200)
    for each in (first, second, fleet()):
        run(each, cloud, 10)
        assert states(each) == ["stopped"]
    assert cloud.counts()[POWER_ON] == 1


def test_neither_doctor_nor_another_cluster_starts_a_server(fleet, cloud, clock):
    buy(fleet(IN_SUBNET))
    cloud.settle()
    run(fleet(context=Context(clock=clock, read_only=True)), cloud, 10)
    run(fleet(cluster="other"), cloud, 10)
    assert not cloud.sent(ATTACH)


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (ApiError(422, "ip_not_available"), "ip_not_available"),
        (NOT_FOUND, "not_found"),
        (ApiError(423, "locked"), "running"),
        (ApiError(503, "unavailable"), "running"),
        (THROTTLED, "running"),
    ],
)
def test_a_refused_attachment(fleet, cloud, error, outcome):
    cloud.script[ATTACH].append(error)
    buy(running := fleet(IN_SUBNET))
    run(running, cloud, 60)
    assert states(running) == [outcome]


def test_a_partial_stock_out_fails_only_the_rest(fleet, cloud):
    cloud.stock["fsn1"] = 3
    buy(running := fleet(), 5)
    run(running, cloud, 20)
    assert running.target() == 5
    assert [(f.code, f.out_of_capacity) for f in running.failures()] == [
        ("resource_unavailable", True)
    ] * 2
    assert len(cloud.servers) == 3


@pytest.mark.parametrize(
    "error", [THROTTLED, ApiError(503, "unavailable"), ApiError(409, "conflict")]
)
def test_a_refusal_in_mid_order_buys_no_more_and_no_less(fleet, cloud, error):
    cloud.script[CREATE] += [None, None, None, error]
    buy(running := fleet(), 5)
    run(running, cloud, 50)
    assert states(running) == ["running"] * 5
    assert len(cloud.bought) == 5


def test_a_repeated_create_is_done(backend, cloud):
    hetzner, new = backend(), NewServer(name="a-1", tags={GROUP: "a"}, user_data="")
    hetzner.create_server(hetzner.groups["a"], new)
    hetzner.create_server(hetzner.groups["a"], new)
    assert (len(cloud.sent(CREATE)), len(cloud.servers)) == (2, 1)


def test_a_quota_is_named(backend, cloud):
    details = {"limits": [{"name": "dedicated_core_limit"}]}
    cloud.script[CREATE].append(ApiError(403, "resource_limit_exceeded", "limit", details))
    with pytest.raises(OutOfCapacity, match="dedicated_core_limit"):
        (hetzner := backend()).grow(hetzner.read_group("a"), 1, "id")


def test_user_data_over_the_limit(fleet, cloud):
    with pytest.raises(SettingsError, match="32,770 bytes, and Hetzner takes 32,768"):
        fleet(group(user_data="ä" * 16385))
    buy(fleet(group(user_data="x" * 32768)))
    assert len(cloud.bought) == 1

    labels = {f"key-{number}": "value" for number in range(9)}
    buy(running := fleet(group(user_data="x" * 32700 + "{{scalebridge.labels}}", labels=labels)))
    assert [each.code for each in running.failures()] == ["UserDataTooLarge"]
    assert len(cloud.sent(CREATE)) == 1


def test_a_placement_group_bounds_its_group(fleet, cloud):
    cloud.add("a", 2)
    running = fleet(group(max=30, placement_group="spread"))
    assert running.group("a").spec.max_size == 12
    buy(running, 10)
    assert running.group("a").spec.max_size == len(cloud.servers) == 12

    sharing = fleet(group("b", placement_group=41), group("c", placement_group=41))
    assert "maxima of b, c" in sharing.backend.context.warnings[0]
    sharing.order(1, "b")
    sharing.write()
    assert sharing.failures("b")[0].out_of_capacity


def test_an_order_takes_the_newest_snapshot_of_its_architecture(fleet, cloud, clock):
    def snapshot(number, architecture, year, **fields):
        fields |= {"labels": {"os": "talos"}, "created": f"{year}-01-01T00:00:00Z"}
        cloud.catalogue["images"].append(resources.image(number, None, architecture, **fields))

    snapshot(12, "arm", 2024)
    snapshot(11, "arm", 2025)
    snapshot(13, "x86", 2026)
    snapshot(14, "arm", 2026, status="creating")
    buy(running := fleet(group(server_type="cax11", image="os=talos")))
    snapshot(15, "arm", 2026)
    clock.sleep(61)
    buy(running)
    buy(fleet(group(server_type="cax11", image="os")))
    buy(fleet(group(server_type="cax11", image=12)))
    assert [each["image"]["id"] for each in cloud.bought] == [11, 15, 15, 12]


def test_a_removal_deletes_only_what_was_named(fleet, cloud):
    cloud.add("a", 3)
    first, *others = cloud.live("a")
    (running := fleet()).delete(first)
    running.run(1)
    assert states(running) == [InstanceState.DELETING, "running", "running"]
    run(running, cloud, 10)
    assert list(cloud.live("a")) == [each.id for each in running.instances("a")] == others


def test_a_locked_server_is_deleted_once_it_is_free(fleet, cloud):
    server = cloud.add("a", locked=True)
    (running := fleet()).delete(*cloud.live("a"))
    run(running, cloud, 60)
    server["locked"] = False
    run(running, cloud, 20)
    assert not cloud.servers


def test_a_protected_server_is_reported_and_stays(fleet, cloud):
    server = cloud.add("a", protection={"delete": True, "rebuild": True})
    running = fleet()
    assert f"{server['name']} has delete protection" in running.backend.context.warnings[0]
    running.delete(*cloud.live("a"))
    run(running, cloud, 120)
    assert states(running) == ["running"]
    assert (running.target(), len(cloud.sent(DELETE))) == (1, 5)
