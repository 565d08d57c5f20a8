import httpx2 as httpx
from lightkube.config import client_adapter
from lightkube.config.kubeconfig import KubeConfig

from tests.support.service import group, simulated


def field(number, payload):
    """A length-delimited protobuf field."""
    length, size = b"", len(payload)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + payload


def test_the_api_server_accepts_the_template_as_a_node(cluster, serve):
    rich = group(
        "Rich_One",
        resources={"cpu": "7500m", "memory": "1.1Gi", "nvidia.com/gpu": 2, "hugepages-2Mi": "4Mi"},
        reserved={"cpu": "100m"},
        labels={"team": "ml", "empty": ""},
        taints=["a=b:NoSchedule", "a:NoExecute"],
    )
    client = serve(simulated(rich, group("unknown", resources={}))).client
    config = KubeConfig.from_file(cluster.kubeconfig).get()
    http = client_adapter.Client(config, client_adapter.ConnectionParams(httpx.Timeout(10)))

    def create(group_id):
        node_bytes = client.call("NodeGroupTemplateNodeInfo", id=group_id).nodeBytes
        envelope = b"k8s\0" + field(1, field(1, b"v1") + field(2, b"Node")) + field(2, node_bytes)
        headers = {
            "Content-Type": "application/vnd.kubernetes.protobuf",
            "Accept": "application/json",
        }
        response = http.post("/api/v1/nodes?dryRun=All", content=envelope, headers=headers)
        assert response.status_code == 201, response.text
        return response.json()

    node = create("Rich_One")
    assert node["status"]["allocatable"] == {
        "cpu": "7400m",
        "memory": "1181116007",
        "nvidia.com/gpu": "2",
        "hugepages-2Mi": "4Mi",
        "pods": "110",
    }
    assert node["status"]["conditions"][0]["status"] == "True"
    assert node["metadata"]["labels"].items() >= {"team": "ml", "empty": ""}.items()
    assert node["spec"]["taints"][:2] == [
        {"key": "a", "value": "b", "effect": "NoSchedule"},
        {"key": "a", "effect": "NoExecute"},
    ]
    assert create("unknown")["status"]["allocatable"]["pods"] == "0"
