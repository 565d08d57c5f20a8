"""One test's view of a cluster. It cleans up only what tests create."""

import secrets

from scalebridge.backend import KubernetesError
from scalebridge.cluster.client import KubernetesClient
from scalebridge.cluster.settings import KubernetesSettings

NODES = "/api/v1/nodes"
# Put it on any Node that a test or a stand-in creates, so that it is seen and cleaned up.
TEST_NODE = {"scalebridge/test": "true"}
ON_SIMULATED = {"node.kubernetes.io/instance-type": "simulated"}


class Cluster:
    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig
        self.namespace = f"scalebridge-test-{secrets.token_hex(4)}"
        # The `kubernetes:` section of a configuration.
        self.settings = {"kubeconfig": str(kubeconfig), "namespace": self.namespace}
        self.api = KubernetesClient(KubernetesSettings(**self.settings))
        self.api.request("POST", "/api/v1/namespaces", body={"metadata": {"name": self.namespace}})
        self._pods = f"/api/v1/namespaces/{self.namespace}/pods"

    def nodes(self, **labels):
        """Simulated nodes, and those with the TEST_NODE annotation."""
        return [
            node
            for node in self.api.list(NODES)
            if labels.items() <= node["metadata"].get("labels", {}).items()
            and (
                node["spec"].get("providerID", "").startswith("simulated://")
                or TEST_NODE.items() <= node["metadata"].get("annotations", {}).items()
            )
        ]

    def add_pods(self, count, resources, selector=ON_SIMULATED, **spec):
        """The selector keeps them off the real nodes of a cluster such as kind."""
        for _ in range(count):
            container = {"name": "main", "image": "pause", "resources": {"limits": resources}}
            if claims := spec.get("resourceClaims"):
                container["resources"]["claims"] = [{"name": claim["name"]} for claim in claims]
            body = {
                "metadata": {"generateName": "pod-"},
                "spec": {"containers": [container], "nodeSelector": selector, **spec},
            }
            self.api.request("POST", self._pods, body=body)

    def placements(self):
        """Each pod's node, or None while it is pending."""
        return [pod["spec"].get("nodeName") for pod in self.api.list(self._pods)]

    def all_scheduled(self):
        placements = self.placements()
        return bool(placements) and all(placements)

    def delete_pods(self):
        self.api.request("DELETE", self._pods, body={"gracePeriodSeconds": 0})

    def delete(self, path):
        try:
            self.api.request("DELETE", path)
        except KubernetesError as error:
            if error.status != 404:
                raise

    def clean_up(self):
        self.delete_pods()
        for node in self.nodes():
            self.delete(f"{NODES}/{node['metadata']['name']}")
        self.delete(f"/api/v1/namespaces/{self.namespace}")
