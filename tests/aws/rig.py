"""The stand-in in real time, with one empty group, for tests that run the whole service."""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from types import SimpleNamespace

from scalebridge.backend import Clock, KubernetesError, Machine
from tests.aws.account import ENV, settings
from tests.aws.cloud import ENABLED, TEMPLATE, ZONE, Cloud, provider_id
from tests.aws.wire import Server
from tests.support.cluster import NODES, TEST_NODE

GROUP = "aws-workers"
MACHINE = Machine(
    resources={"cpu": 4, "memory": "16Gi"},
    labels={"cloud": "aws", "topology.ebs.csi.aws.com/zone": ZONE},
    instance_type="m5.xlarge",
    region="us-east-1",
    zone=ZONE,
)


def register(cluster, instance_id):
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    resources = {name: str(amount) for name, amount in MACHINE.capacity().items()}
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now}
    node = {
        "metadata": {
            "name": instance_id,
            "labels": MACHINE.node_labels(instance_id),
            "annotations": TEST_NODE,
        },
        "spec": {"providerID": provider_id(instance_id)},
        "status": {"capacity": resources, "allocatable": resources, "conditions": [ready]},
    }
    try:
        cluster.api.request("POST", NODES, body=node)
    except KubernetesError as error:
        if error.status != 409:
            raise
    # The API server adds the not-ready taint, and a bare control plane never lifts it.
    cluster.api.request(
        "PATCH",
        f"{NODES}/{instance_id}",
        body={"spec": {"taints": None}},
        content_type="application/merge-patch+json",
    )


@contextmanager
def rig(directory, cluster=None):
    cloud = Cloud(Clock())
    asg = cloud.add(GROUP, high=5, tags={ENABLED: "true", f"{TEMPLATE}label/cloud": "aws"})
    server, stopped = Server(cloud), threading.Event()

    def run():
        nodes = set()
        while not stopped.wait(0.3):
            with cloud.lock:
                asg.progress()
                machines = set(asg.states)
            if cluster:
                for instance_id in machines - nodes:
                    register(cluster, instance_id)
                for instance_id in nodes - machines:
                    cluster.delete(f"{NODES}/{instance_id}")
                nodes = machines

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield SimpleNamespace(
            settings={"type": "aws", **settings(server.url)},
            env=dict(ENV),
            group=GROUP,
            hang=server.awake.clear,
            resume=server.awake.set,
            cloud=cloud,
            asg=asg,
        )
    finally:
        stopped.set()
        thread.join()
        server.stop()
