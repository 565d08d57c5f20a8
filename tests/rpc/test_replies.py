"""Replies are kept encoded, and must still follow every change."""

import gc
from contextlib import suppress

import pytest

from scalebridge.backend import Machine
from scalebridge.fleet.model.refusal import Refusal
from scalebridge.rpc import replies
from scalebridge.rpc.generated import externalgrpc_pb2 as pb
from scalebridge.rpc.servicer import Servicer
from tests.support.client import node
from tests.support.cloud import Cloud
from tests.support.fleet import SteppedFleet


def test_new_bounds_a_new_machine_and_other_defaults_show_at_once(clock):
    cloud = Cloud(clock)
    policies = [{"match": "a", "options": {"scale_down_unready_time": "1m"}}]
    fleet = SteppedFleet(cloud.backend(), policies=policies)
    servicer = Servicer(fleet)

    def answers(threshold):
        defaults = {"scaleDownUtilizationThreshold": threshold, "MaxNodeProvisionTime": {}}
        group = servicer.NodeGroupForNode(
            pb.NodeGroupForNodeRequest(node=node("cloud://a/0")).SerializeToString(), None
        )
        template = servicer.NodeGroupTemplateNodeInfo(
            pb.NodeGroupTemplateNodeInfoRequest(id="a"), None
        )
        request = pb.NodeGroupAutoscalingOptionsRequest(id="a", defaults=defaults)
        options = pb.NodeGroupAutoscalingOptionsResponse.FromString(
            servicer.NodeGroupGetOptions(request.SerializeToString(), None)
        )
        return (
            pb.NodeGroupForNodeResponse.FromString(group).nodeGroup.maxSize,
            pb.NodeGroupTemplateNodeInfoResponse.FromString(template)
            .nodeInfo.status.capacity["cpu"]
            .string,
            options.nodeGroupAutoscalingOptions.scaleDownUtilizationThreshold,
        )

    assert answers(0.5) == answers(0.5) == (8, "4", 0.5)
    cloud.bounds, cloud.machine = (0, 9), Machine(resources={"cpu": 6, "memory": "1Gi"})
    fleet.run(31)
    assert answers(0.25) == (9, "6", 0.25)


@pytest.mark.parametrize(("group", "kept"), [("a", 2048), ("invented", 0)])
def test_a_caller_cannot_fill_memory_with_options(clock, group, kept):
    def count():
        gc.collect()
        return sum(isinstance(each, replies.OptionsRequest) for each in gc.get_objects())

    servicer, before = Servicer(SteppedFleet(Cloud(clock).backend())), count()
    for number in range(3000):
        defaults = {"scaleDownUtilizationThreshold": number}
        request = pb.NodeGroupAutoscalingOptionsRequest(id=group, defaults=defaults)
        with suppress(Refusal):
            servicer.NodeGroupGetOptions(request.SerializeToString(), None)
    assert count() - before == kept
