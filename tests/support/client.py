"""Calls the service as the autoscaler does, with its 5 s deadline."""

from contextlib import contextmanager

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from scalebridge.rpc.generated import externalgrpc_pb2 as pb
from scalebridge.rpc.generated import kube_pb2 as kube

SERVICE = pb.DESCRIPTOR.services_by_name["CloudProvider"]
RUNNING, CREATING, DELETING = 1, 2, 3


def node(provider_id, name="some-node", **fields):
    return pb.ExternalGrpcNode(providerID=provider_id, name=name, **fields)


def as_sent(kubernetes_node):
    """A Node, as the autoscaler puts it in a request."""
    metadata = kubernetes_node["metadata"]
    fields = {key: metadata.get(key) for key in ("name", "labels", "annotations")}
    return node(kubernetes_node["spec"].get("providerID"), **fields)


def stand_in(instance_id, reason="create-error"):
    """The node that the autoscaler makes up for an instance that has none."""
    annotations = {"k8s.io/cluster-autoscaler/fake-node-reason": reason}
    return node(instance_id, instance_id, annotations=annotations)


@contextmanager
def refused(code, mentioning=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    assert mentioning in caught.value.details()


class Client:
    def __init__(self, address, credentials=None):
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        if credentials:
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)

    def raw(self, method, payload, timeout=5):
        return self.channel.unary_unary(f"/{SERVICE.full_name}/{method}")(payload, timeout=timeout)

    def call(self, method, timeout=5, **fields):
        descriptor = SERVICE.methods_by_name[method]
        request = GetMessageClass(descriptor.input_type)(**fields)
        reply = self.raw(method, request.SerializeToString(), timeout)
        return GetMessageClass(descriptor.output_type).FromString(reply)

    def groups(self):
        return {group.id: group for group in self.call("NodeGroups").nodeGroups}

    def target(self, group):
        return self.call("NodeGroupTargetSize", id=group).targetSize

    def instances(self, group):
        return list(self.call("NodeGroupNodes", id=group).instances)

    def ids(self, group, state=RUNNING):
        return [i.id for i in self.instances(group) if i.status.instanceState == state]

    def failed(self, group):
        return [i for i in self.instances(group) if i.status.errorInfo.errorCode]

    def group_of(self, a_node):
        return self.call("NodeGroupForNode", node=a_node).nodeGroup.id

    def template(self, group):
        return kube.Node.FromString(self.call("NodeGroupTemplateNodeInfo", id=group).nodeBytes)

    def increase(self, group, delta, timeout=5):
        self.call("NodeGroupIncreaseSize", timeout, id=group, delta=delta)

    def decrease(self, group, delta):
        self.call("NodeGroupDecreaseTargetSize", id=group, delta=delta)

    def delete(self, group, *nodes, timeout=5):
        nodes = [node(each) if isinstance(each, str) else each for each in nodes]
        self.call("NodeGroupDeleteNodes", timeout, id=group, nodes=nodes)
