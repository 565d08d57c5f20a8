"""One empty group on a stand-in that runs by itself, for tests that span clouds."""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from types import SimpleNamespace

from scalebridge.backend import Clock, KubernetesError
from tests.gce.compute import REGION, ZONE
from tests.gce.server import StandIn
from tests.support.cluster import NODES, TEST_NODE

_ROOM = {"cpu": "4", "memory": "15Gi", "pods": "110"}


@contextmanager
def rig(directory, cluster=None):
    cloud = StandIn(Clock())
    mig = cloud.add_mig("pool-gce", env="node_labels=cloud=gce")
    stopped = threading.Event()

    def run():
        registered = set()
        while not stopped.wait(0.3):
            with cloud.lock:
                mig.progress()
                running = {vm.name for vm in mig.staying()}
            try:
                for name in running - registered if cluster else ():
                    _register(cluster, name, mig.provider_id(name))
                    registered.add(name)
                for name in registered - running:
                    cluster.delete(f"{NODES}/{name}")
                    registered.remove(name)
            except KubernetesError as error:
                print(f"the GCE rig will try again: {error}")

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield SimpleNamespace(
            settings=cloud.settings(directory, type="gce", discovery=["mig:namePrefix=pool,max=5"]),
            env={},
            group=mig.id,
            hang=cloud.answering.clear,
            resume=cloud.answering.set,
            cloud=cloud,
            mig=mig,
        )
    finally:
        stopped.set()
        thread.join()
        cloud.stop()


def _register(cluster, name, provider_id):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    labels = {
        "cloud": "gce",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "topology.kubernetes.io/region": REGION,
        "topology.kubernetes.io/zone": ZONE,
    }
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now}
    node = {
        "metadata": {"name": name, "labels": labels, "annotations": TEST_NODE},
        "spec": {"providerID": provider_id},
        "status": {"capacity": _ROOM, "allocatable": _ROOM, "conditions": [ready]},
    }
    try:
        cluster.api.request("POST", NODES, body=node)
    except KubernetesError as error:
        if error.status != 409:
            raise
    # The API server adds the not-ready taint, and no controller runs to lift it.
    untaint = {"spec": {"taints": None}}
    merge = "application/merge-patch+json"
    cluster.api.request("PATCH", f"{NODES}/{name}", body=untaint, content_type=merge)
