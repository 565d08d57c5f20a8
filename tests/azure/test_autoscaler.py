"""The real autoscaler, scheduler and API server against the stand-in."""

import pytest

from tests.azure.calls import TAG
from tests.azure.standin.catalogue import PriceFeed, price
from tests.support.waiting import eventually

ML = {"team": "ml"}
TAGS = {f"{TAG}label_team": "ml"}
GPU_NODE = {"cpu": "4", "memory": "28Gi", "nvidia.com/gpu": "1"}


@pytest.mark.parametrize("flexible", [False, True], ids=["uniform", "flexible"])
def test_an_empty_gpu_set_goes_to_two_and_back(
    cluster, azure, running, serve, autoscaler, flexible
):
    pool = azure.add_set("gpu", size="Standard_NC4as_T4_v3", tags=TAGS, flexible=flexible)
    running.join(cluster, pool, GPU_NODE, ML | {"accelerator": "nvidia"})
    service = serve({"type": "azure", **azure.settings()}, kubernetes=cluster.settings)
    ca = autoscaler(service)

    cluster.add_pods(2, {"nvidia.com/gpu": "1"}, ML)
    ca.wait_for(cluster.all_scheduled)
    ca.wait_loops(3)
    assert len(cluster.nodes()) == pool.raised == 2

    cluster.delete_pods()
    ca.wait_for(lambda: not cluster.nodes())
    assert (service.client.target("gpu"), pool.capacity, pool.raised) == (0, 0, 2)
    assert (sum(map(len, pool.deletions)), pool.scaled_in) == (2, [])


@pytest.mark.parametrize("afterwards", ["keeps capacity", "rolls back", "leaves failed VMs"])
def test_a_stock_out_falls_back_to_the_dearer_set(
    cluster, azure, running, serve, autoscaler, tls, afterwards, request
):
    feed = PriceFeed(tls[0])
    request.addfinalizer(feed.close)
    size = "Standard_NC4as_T4_v3"
    feed.rows = [price(size, 0.5), price(size, 0.1, variant="Spot")]
    shortage = {"stock": 0, "after_shortage": afterwards, "profile": {"priority": "Spot"}}
    spot = azure.add_set("spot", size=size, tags=TAGS, **shortage)
    regular = azure.add_set("regular", size=size, tags=TAGS)
    running.join(cluster, regular, GPU_NODE, ML | {"accelerator": "nvidia"})
    entry = {"type": "azure", **azure.settings(pricing={"endpoint": feed.endpoint})}
    service = serve(entry, kubernetes=cluster.settings)
    eventually(lambda: feed.requests)
    cluster.add_pods(2, {"nvidia.com/gpu": "1"}, ML)  # first, so that one loop sees both

    ca = autoscaler(service, "--expander=price")
    ca.wait_for(cluster.all_scheduled)
    ca.wait_for(lambda: spot.capacity == 0)
    assert (spot.written[0], regular.written, spot.scaled_in) == (2, [2], [])
    assert (service.client.target("spot"), service.client.target("regular")) == (0, 2)
    assert "AllocationFailed" in ca.output()
