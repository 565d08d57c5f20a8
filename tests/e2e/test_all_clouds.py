from contextlib import ExitStack

from tests.aws.rig import rig as aws
from tests.azure.rig import rig as azure
from tests.coreweave.rig import rig as coreweave
from tests.gce.rig import rig as gce

RIGS = {"aws": aws, "azure": azure, "coreweave": coreweave, "gce": gce}
# More than half of a node, so that each pod needs its own.
CPUS = {"aws": "3", "azure": "3", "coreweave": "100", "gce": "3"}


def test_one_autoscaler_scales_four_clouds_and_one_that_hangs_stops_no_other(
    cluster, serve, autoscaler, tmp_path
):
    def add_pods(*names):
        for name in names:
            cluster.add_pods(1, {"cpu": CPUS[name]}, {"cloud": name})

    def sizes():
        return {name: len(cluster.nodes(cloud=name)) for name in RIGS}

    with ExitStack() as stack:
        clouds = {name: stack.enter_context(rig(tmp_path, cluster)) for name, rig in RIGS.items()}
        env = {key: value for cloud in clouds.values() for key, value in cloud.env.items()}
        backends = [cloud.settings for cloud in clouds.values()]
        service = serve(*backends, env=env, kubernetes=cluster.settings)
        stack.callback(service.kill)
        ca = autoscaler(service)

        add_pods(*RIGS)
        ca.wait_for(cluster.all_scheduled)
        assert sizes() == dict.fromkeys(RIGS, 1)
        ca.wait_for(lambda: service.client.ids(clouds["aws"].group))

        clouds["aws"].hang()
        stack.callback(clouds["aws"].resume)
        add_pods("aws")
        ca.wait_for(lambda: service.ordered(clouds["aws"].group) == 2)
        add_pods("azure", "coreweave", "gce")
        ca.wait_for(lambda: sizes() == dict.fromkeys(RIGS, 2) | {"aws": 1})

        clouds["aws"].resume()
        ca.wait_for(cluster.all_scheduled)
        assert [service.ordered(cloud.group) for cloud in clouds.values()] == [2] * 4

        cluster.delete_pods()
        ca.wait_for(lambda: not cluster.nodes())
