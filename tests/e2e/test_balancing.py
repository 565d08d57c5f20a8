import pytest

from tests.support.service import group, simulated
from tests.support.waiting import eventually

WHOLE_NODE = {"cpu": "3"}
KEEP_NODES = "--scale-down-unneeded-time=1h"


def zonal(team, zone, **settings):
    labels = {"team": team, "pool": f"{team}-{zone}", "topology.kubernetes.io/zone": zone}
    return group(f"{team}-{zone}", labels=labels, **settings)


@pytest.mark.parametrize("size", [0, 1], ids=["from zero", "with live nodes"])
def test_six_pods_spread_over_three_zones(cluster, deploy, autoscaler, size):
    teams = ("balanced", "control")
    service = deploy(
        simulated(*(zonal(team, zone, size=size) for team in teams for zone in "abc")),
        policies=[{"match": "balanced-*", "balance": "training"}],
    )
    service.client.call("Refresh")
    eventually(lambda: len(cluster.nodes(**{"scalebridge/balance": "training"})) == 3 * size)
    for team in teams:
        cluster.add_pods(3 * size, WHOLE_NODE, {"team": team})
    eventually(lambda: not size or cluster.all_scheduled(), 60)
    for team in teams:
        cluster.add_pods(6, WHOLE_NODE, {"team": team})
    eventually(cluster.all_judged)

    ca = autoscaler(service, KEEP_NODES)
    ca.wait_for(cluster.all_scheduled)
    spread = {team: sorted(service.ordered(f"{team}-{z}") for z in "abc") for team in teams}
    assert spread == {"balanced": [2, 2, 2], "control": [0, 0, 6]}


@pytest.mark.parametrize(("learn", "spread"), [(True, [2, 3]), (False, [0, 5])])
def test_a_learned_template_balances_with_a_live_twin(cluster, deploy, autoscaler, learn, spread):
    real = {"actual_resources": {"memory": "15872Mi"}}
    service = deploy(
        simulated(group("live", size=1, **real), group("empty", **real)),
        policies=[{"match": "*", "learn": learn}],
    )
    client = service.client
    client.call("Refresh")
    cluster.add_pods(6, WHOLE_NODE)
    eventually(lambda: any(cluster.placements()) and cluster.all_judged(), 60)
    if learn:
        eventually(lambda: client.template("empty").status.capacity["memory"].string == "15872Mi")

    autoscaler(service, KEEP_NODES, "--balance-similar-node-groups").wait_for(cluster.all_scheduled)
    assert sorted(service.ordered(name) for name in ("live", "empty")) == spread
