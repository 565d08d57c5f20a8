"""The calls of one idle loop of the autoscaler, and their replay."""

import time
from collections import namedtuple

from scalebridge.rpc.generated import externalgrpc_pb2 as pb
from tests.support.client import SERVICE, Client

Call = namedtuple("Call", "method payload")

_SLICE = 250
# As 1.31 sends them, so that the groups' own options are laid over them.
_DEFAULTS = pb.NodeGroupAutoscalingOptions(
    scaleDownUtilizationThreshold=0.5,
    scaleDownGpuUtilizationThreshold=0.5,
    scaleDownUnneededTime={"duration": 600 * 10**9},
    scaleDownUnreadyTime={"duration": 1200 * 10**9},
    MaxNodeProvisionTime={"duration": 900 * 10**9},
)


def loop_over(nodes):
    """An own node is looked up once and its options twice; any other is looked up five times."""

    def call(method, request):
        return Call(method, request.SerializeToString())

    def options(group):
        request = pb.NodeGroupAutoscalingOptionsRequest(id=group, defaults=_DEFAULTS)
        return call("NodeGroupGetOptions", request)

    calls, groups = [Call("Refresh", b""), Call("NodeGroups", b"")], {}
    for node in nodes:
        look_up = call("NodeGroupForNode", pb.NodeGroupForNodeRequest(node=node))
        if node["providerID"].startswith("azure:"):
            group = node["labels"]["agentpool"]
            groups[group] = groups.get(group) or options(group)
            calls += [look_up, groups[group], groups[group]]
        else:
            calls += [look_up] * 5
    for group in groups:
        calls += [call("NodeGroupTargetSize", pb.NodeGroupTargetSizeRequest(id=group))] * 3
        calls += [call("NodeGroupTemplateNodeInfo", pb.NodeGroupTemplateNodeInfoRequest(id=group))]
    return calls


class Caller:
    """Sends prepared bytes and decodes nothing, so that the client hides as little as it can."""

    def __init__(self, address):
        self._channel = Client(address).channel
        self._methods = {
            method.name: self._channel.unary_unary(f"/{SERVICE.full_name}/{method.name}")
            for method in SERVICE.methods
        }

    def send(self, call):
        return self._methods[call.method](call.payload, timeout=5)

    def time(self, calls):
        began = time.perf_counter()
        for call in calls:
            self.send(call)
        return time.perf_counter() - began


def alternate(*contestants):
    """Seconds for each (caller, calls). They take turns, so that a noisy moment hits them all."""
    seconds = [0.0] * len(contestants)
    for start in range(0, max(len(calls) for _, calls in contestants), _SLICE):
        for index, (caller, calls) in enumerate(contestants):
            seconds[index] += caller.time(calls[start : start + _SLICE])
    return seconds
