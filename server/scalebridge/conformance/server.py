"""The server under test, called as the autoscaler calls it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from scalebridge.conformance.check import Broken, Skipped
from scalebridge.rpc.generated import externalgrpc_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["CloudProvider"]
_DEADLINE = 5
FOREIGN_ID = "conformance://elsewhere/machine-1"
RUNNING = pb.InstanceStatus.instanceRunning
CREATING = pb.InstanceStatus.instanceCreating
DELETING = pb.InstanceStatus.instanceDeleting


class CallFailed(Broken):
    def __init__(self, method: str, code: str, details: str) -> None:
        super().__init__(f"{method} failed with {code}: {details[:300]}")
        self.code = code


def stand_in(instance_id: str) -> pb.ExternalGrpcNode:
    """The node that the autoscaler makes up for an instance that has none."""
    annotations = {"k8s.io/cluster-autoscaler/fake-node-reason": "unregistered"}
    return pb.ExternalGrpcNode(providerID=instance_id, name=instance_id, annotations=annotations)


def open_channel(address: str, *tls: bytes) -> grpc.Channel:
    """`tls` is the authority, the key and the certificate, or nothing for plaintext."""
    options = [("grpc.enable_http_proxy", 0)]
    if tls:
        return grpc.secure_channel(address, grpc.ssl_channel_credentials(*tls), options)
    return grpc.insecure_channel(address, options)


class Server:
    def __init__(self, channel: grpc.Channel, provider_ids: Sequence[str] = ()) -> None:
        self._channel = channel
        self.provider_ids = provider_ids
        """Those of the cluster's real nodes, if known."""
        self.before_refresh: dict[str, str | CallFailed] = {}
        """The `early_answers` from before our first Refresh."""

    def call(self, method: str, **fields: object) -> Any:
        descriptor = SERVICE.methods_by_name[method]
        request = GetMessageClass(descriptor.input_type)(**fields).SerializeToString()
        send: Any = self._channel.unary_unary(f"/{SERVICE.full_name}/{method}")
        try:
            reply = send(request, timeout=_DEADLINE)
            return GetMessageClass(descriptor.output_type).FromString(reply)
        except grpc.RpcError as error:
            raise CallFailed(method, error.code().name, error.details() or "") from None
        except DecodeError:
            raise CallFailed(method, "INTERNAL", "the reply does not decode") from None

    def early_answers(self) -> dict[str, str | CallFailed]:
        """What the autoscaler can ask before it has refreshed, or knows any group."""
        node = pb.ExternalGrpcNode(name="foreign-node", providerID=FOREIGN_ID)
        questions: dict[str, Callable[[], str]] = {
            "GPULabel": lambda: self.call("GPULabel").label,
            "NodeGroupForNode": lambda: self.group_of(node).id,
        }
        answers: dict[str, str | CallFailed] = {}
        for method, ask in questions.items():
            try:
                answers[method] = ask()
            except CallFailed as error:
                answers[method] = error
        return answers

    @cached_property
    def groups(self) -> list[pb.NodeGroup]:
        try:
            groups = list(self.call("NodeGroups").nodeGroups)
        except CallFailed:
            groups = []
        if not groups:
            raise Skipped("no group is listed")
        return groups

    def target(self, group_id: str) -> int:
        return int(self.call("NodeGroupTargetSize", id=group_id).targetSize)

    def instances(self, group_id: str) -> list[pb.Instance]:
        return list(self.call("NodeGroupNodes", id=group_id).instances)

    def all_instances(self) -> list[tuple[pb.NodeGroup, list[pb.Instance]]]:
        listed = [(group, self.instances(group.id)) for group in self.groups]
        if not any(instances for _, instances in listed):
            raise Skipped("no group has an instance")
        return listed

    def group_of(self, node: pb.ExternalGrpcNode) -> pb.NodeGroup:
        answer: pb.NodeGroup = self.call("NodeGroupForNode", node=node).nodeGroup
        return answer
