"""The real autoscaler's own loop time, with the world's nodes on a real API server."""

import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path

from tests.bench.world import Worlds
from tests.support import web
from tests.support.autoscaler import Autoscaler, minor_version
from tests.support.cluster import NODES, Cluster
from tests.support.control_plane import ControlPlane
from tests.support.service import Service

# As in a busy cluster, every node is looked at for removal and none qualifies.
_BUSY = ("--scale-down-utilization-threshold=0", "--scale-down-gpu-utilization-threshold=0")


def autoscaler(options):
    if not options.autoscaler:
        yield "The autoscaler's own loop", "not run: it needs --autoscaler PATH", "", None
        return
    for nodes in (1_000, 5_000):
        with ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            plane = ControlPlane(directory)
            stack.callback(plane.stop)
            plane.start()
            plane.scheduler.kill()
            cluster = Cluster(plane.kubeconfig)
            world = stack.enter_context(Worlds(ctx=get_context("spawn"))).World(directory, nodes)
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda node: _register(cluster, node), world.node_documents()))  # noqa: B023
            service = Service(directory, world.config() | {"kubernetes": cluster.settings})
            stack.callback(service.kill)
            service.start()
            for program in options.autoscaler:
                seconds, calls = _measure(program, directory, cluster, service, options.rounds)
                title = f"Autoscaler 1.{minor_version(program)}'s own loop at {nodes:,} nodes"
                yield title, f"{seconds:.1f} s; {calls:,.0f} calls", "", None


def _register(cluster, node):
    for key in ("uid", "resourceVersion", "managedFields"):
        del node["metadata"][key]
    cluster.api.request("POST", NODES, body=node)
    cluster.patch(f"{NODES}/{node['metadata']['name']}", {"spec": {"taints": None}})


def _measure(program, directory, cluster, service, loops):
    flags = (*_BUSY, "--scan-interval=3s", "--v=0")
    process = Autoscaler(program, directory, cluster, service, flags)

    def totals(after_loops):
        for _ in range(after_loops):
            process.wait_loops(1)
        _, text = web.get(process.metrics_address, "/metrics")
        spent, count = re.findall(
            r'function_duration_seconds_(?:sum|count)\{function="main"\} (\S+)', text
        )
        return float(count), float(spent), service.metric("scalebridge_rpc_requests_total")

    try:
        process.start()
        before, after = totals(2), totals(loops)
    finally:
        process.kill()
    count, spent, calls = (b - a for a, b in zip(before, after, strict=True))
    return spent / count, calls / count
