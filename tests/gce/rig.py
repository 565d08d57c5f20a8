"""One empty group on a stand-in that runs by itself, for tests that span clouds."""

from contextlib import contextmanager
from types import SimpleNamespace

from scalebridge.backend import Clock
from tests.gce.server import StandIn
from tests.support.rig import ticking


@contextmanager
def rig(directory, cluster=None):
    cloud = StandIn(Clock())
    mig = cloud.add_mig("pool-gce", env="node_labels=cloud=gce")

    def progress():
        with cloud.lock:
            mig.progress()
            return {vm.name: mig.provider_id(vm.name) for vm in mig.staying()}

    discovery = ["mig:namePrefix=pool,max=5"]
    try:
        with ticking(progress, cluster, {"cpu": 4, "memory": "15Gi"}, {"cloud": "gce"}):
            yield SimpleNamespace(
                settings=cloud.settings(directory, type="gce", discovery=discovery),
                env={},
                group=mig.id,
                hang=cloud.answering.clear,
                resume=cloud.answering.set,
                cloud=cloud,
                mig=mig,
            )
    finally:
        cloud.stop()
