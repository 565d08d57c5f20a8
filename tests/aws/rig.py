"""The stand-in in real time, with one empty group, for tests that run the whole service."""

import time
from contextlib import contextmanager
from types import SimpleNamespace

from scalebridge.backend import Clock
from tests.aws.account import ENV, settings
from tests.aws.cloud import ENABLED, TEMPLATE, Cloud, provider_id
from tests.aws.wire import Server
from tests.support.rig import ticking

GROUP = "aws-workers"
# As AWS, it takes a moment, in which the backend can undo a cancellation that met a launch.
_SCALES_IN_AFTER = 2


@contextmanager
def rig(directory, cluster=None):
    cloud = Cloud(Clock())
    asg = cloud.add(GROUP, high=5, tags={ENABLED: "true", f"{TEMPLATE}label/cloud": "aws"})
    asg.scales_in_at_once = False
    server, moved_at = Server(cloud), time.monotonic()

    def progress():
        nonlocal moved_at
        with cloud.lock:
            if len(asg.live) <= asg.desired or time.monotonic() > moved_at + _SCALES_IN_AFTER:
                moved_at = time.monotonic()
                asg.progress()
            return {instance_id: provider_id(instance_id) for instance_id in asg.states}

    try:
        with ticking(progress, cluster, {"cpu": 4, "memory": "16Gi"}, {"cloud": "aws"}):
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
        server.stop()
