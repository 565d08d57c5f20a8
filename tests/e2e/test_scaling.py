"""The real autoscaler, scheduler and API server against the simulated cloud."""

from tests.support.certificates import Pki
from tests.support.service import group, simulated

WHOLE_NODE = {"cpu": "3"}


def test_pending_pods_scale_up_from_zero_and_idle_nodes_go(cluster, serve, autoscaler):
    service = serve(simulated(group(boot="2s")), kubernetes=cluster.settings)
    ca = autoscaler(service)

    cluster.add_pods(3, WHOLE_NODE)
    ca.wait_for(cluster.all_scheduled)
    ca.wait_loops(3)
    assert len(cluster.nodes()) == service.ordered("a") == 3

    cluster.delete_pods()
    ca.wait_for(lambda: not cluster.nodes())
    assert service.client.target("a") == 0


def test_a_stock_out_moves_to_the_next_group(cluster, serve, autoscaler):
    groups = group("cheap", stock=0, hourly_price=1), group("dear", hourly_price=5)
    service = serve(simulated(*groups), kubernetes=cluster.settings)
    ca = autoscaler(service, "--expander=price")

    cluster.add_pods(1, WHOLE_NODE)
    ca.wait_for(lambda: service.ordered("cheap"))
    first_order = ca.loops()
    ca.wait_for(lambda: service.ordered("dear"))
    assert ca.loops() - first_order <= 6
    ca.wait_for(cluster.all_scheduled)
    assert (service.client.target("cheap"), service.client.target("dear")) == (0, 1)
    assert service.ordered("cheap") == service.ordered("dear") == 1


def test_the_price_expander_picks_the_cheaper_twin(cluster, serve, autoscaler):
    # Each order of names wins once, so that no tie-break could pass.
    prices = {"a": 1, "b": 2, "c": 2, "d": 1}
    pairs = {"a": "first", "b": "first", "c": "second", "d": "second"}
    groups = [group(n, hourly_price=prices[n], labels={"pair": pairs[n]}) for n in prices]
    service = serve(simulated(*groups), kubernetes=cluster.settings)
    ca = autoscaler(service, "--expander=price")

    cluster.add_pods(1, WHOLE_NODE, {"pair": "first"})
    cluster.add_pods(1, WHOLE_NODE, {"pair": "second"})
    ca.wait_for(cluster.all_scheduled)
    assert {name: service.ordered(name) for name in prices} == {"a": 1, "b": 0, "c": 0, "d": 1}


def test_a_kill_in_mid_scale_up_loses_nothing_and_buys_nothing_twice(cluster, serve, autoscaler):
    service = serve(simulated(group(size=1, boot="15s")), kubernetes=cluster.settings)
    cluster.add_pods(3, WHOLE_NODE)
    ca = autoscaler(service, "--scale-down-unneeded-time=1h")
    ca.wait_for(lambda: service.ordered("a") and service.client.target("a") == 3)
    ca.wait_for(lambda: all(i.id.startswith("simulated") for i in service.client.instances("a")))
    machines = {instance.id for instance in service.client.instances("a")}
    assert len(cluster.nodes()) == 1

    service.kill()
    ca.wait_loops(2)
    service.start()
    ca.wait_for(cluster.all_scheduled)
    ca.wait_for(lambda: service.metric("scalebridge_rpc_requests_total", method="Refresh") > 3)
    assert {node["spec"]["providerID"] for node in cluster.nodes()} == machines
    assert (service.ordered("a"), service.client.target("a")) == (2, 3)


def test_scaling_over_mutual_tls(cluster, serve, autoscaler, tmp_path):
    pki = Pki()
    service = serve(simulated(group()), kubernetes=cluster.settings, tls=pki.write_server(tmp_path))
    ca = autoscaler(service, tls=pki.write_client(tmp_path))

    cluster.add_pods(1, WHOLE_NODE)
    ca.wait_for(cluster.all_scheduled)
    assert service.events("write")[0]["caller"].startswith("the-autoscaler")


def test_odd_groups_do_not_hold_up_the_others(cluster, serve, autoscaler):
    service = serve(
        simulated(group("unknown", resources={}), group("tuned")),
        policies=[{"match": "tuned", "options": {"scale_down_unready_time": "2m"}}],
        kubernetes=cluster.settings,
    )
    ca = autoscaler(service)

    cluster.add_pods(1, WHOLE_NODE)
    ca.wait_for(cluster.all_scheduled)
    assert (service.ordered("unknown"), service.ordered("tuned")) == (0, 1)
    cluster.delete_pods()
    ca.wait_for(lambda: not cluster.nodes())
