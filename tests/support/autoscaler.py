"""The real cluster-autoscaler program, with its delays shortened."""

import re
import urllib.request

import yaml

from tests.support.process import Process
from tests.support.waiting import eventually, free_port


class Autoscaler(Process):
    def __init__(self, program, directory, cluster, service, flags=(), tls=None):
        self._service = service
        self._metrics = f"127.0.0.1:{free_port()}"
        cloud_config = directory / "cloud-config.yaml"
        cloud_config.write_text(yaml.safe_dump({"address": service.address, **(tls or {})}))
        command = [
            program,
            "--cloud-provider=externalgrpc",
            f"--cloud-config={cloud_config}",
            f"--kubeconfig={cluster.kubeconfig}",
            f"--namespace={cluster.namespace}",
            f"--address={self._metrics}",
            "--leader-elect=false",
            "--scan-interval=1s",
            "--scale-down-unneeded-time=3s",
            "--scale-down-delay-after-add=0s",
            "--unremovable-node-recheck-timeout=1s",
            "--node-delete-delay-after-taint=0s",
            # Naming any scheduler here lifts the 30 s wait for new GPU pods.
            "--bypassed-scheduler-names=none",
            "--kube-client-qps=100",
            "--kube-client-burst=100",
            "--v=2",
            *flags,
        ]
        super().__init__(command, directory / "autoscaler.log")

    def start(self):
        super().start()
        self.wait_loops(1)
        return self

    def loops(self):
        """How many loops it has finished."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{self._metrics}/metrics", timeout=10) as response:
                text = response.read().decode()
        except OSError:
            return 0
        found = re.search(r'function_duration_seconds_count\{function="main"\} (\d+)', text)
        return int(found[1]) if found else 0

    def wait_loops(self, count):
        goal = self.loops() + count
        self.wait_for(lambda: self.loops() >= goal, 60 + 3 * count)

    def wait_for(self, check, timeout=90):
        """Like `eventually`, but it fails at once if the autoscaler crashes, and shows logs."""
        return eventually(
            lambda: self.check_running() and check(),
            timeout,
            lambda: f"\n{self.tail()}\n{self._service.tail()}",
        )


def minor_version(program):
    """Read from the program itself, since its file may have any name."""
    found = re.search(rb"\ndep\tk8s\.io/kubernetes\tv1\.(\d+)\.", program.read_bytes())
    assert found, f"{program} does not look like a cluster-autoscaler"
    return int(found[1])
