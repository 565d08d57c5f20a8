"""The real service process, and the real autoscaler."""

import pytest

from tests.coreweave.cks import is_tainted, provider_id
from tests.coreweave.rig import rig
from tests.support.client import DELETING


def test_a_delete_repeated_after_a_kill_lowers_the_target_once(cluster, make_pool, deploy):
    pool = make_pool(size=3, targetNodes=4)
    victim = pool.names()[0]
    pool.taint(victim)
    service = deploy({"type": "coreweave"})
    service.client.delete("a", provider_id(victim))
    service.kill()
    service.start()
    service.client.delete("a", provider_id(victim))
    assert service.client.ids("a", DELETING) == [provider_id(victim)]
    assert pool.target() == service.client.target("a") == 3


@pytest.mark.parametrize("provider_ids", [True, False], ids=["ids", "no-ids"])
def test_from_zero_to_two_and_back(cluster, serve, autoscaler, tmp_path, provider_ids):
    with rig(tmp_path, cluster, provider_ids=provider_ids) as cloud:
        service = serve(cloud.settings, kubernetes=cluster.settings, poll_interval="1s")
        ca = autoscaler(service)

        cluster.add_pods(2, {"cpu": "150"}, {"cloud": "coreweave"})
        ca.wait_for(cluster.all_scheduled)
        ca.wait_loops(3)
        assert len(cluster.nodes()) == cloud.pool.target() == service.ordered(cloud.group) == 2

        cluster.delete_pods()
        ca.wait_for(lambda: not cluster.nodes())
        ca.wait_for(lambda: not service.client.instances(cloud.group))
        assert cloud.pool.target() == service.client.target(cloud.group) == 0


def test_a_restarted_autoscaler_clears_its_taint_and_the_node_is_given_back(
    cluster, make_pool, serve, autoscaler
):
    pool = make_pool(size=1)
    service = serve({"type": "coreweave"}, kubernetes=cluster.settings, poll_interval="1s")
    first = autoscaler(service)
    first.wait_for(lambda: pool.target() == 0)
    first.kill()

    second = autoscaler(service, "--scale-down-unneeded-time=1h")
    second.wait_for(lambda: pool.target() == 1)
    assert not is_tainted(pool.nodes()[0])
    assert "paid" not in pool.record()
