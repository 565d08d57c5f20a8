"""The fifteen calls. Each is named as on the wire, and raises `Refusal` to fail.

The most frequent return their reply already encoded.
"""

from collections.abc import Callable, Mapping
from typing import Any

import grpc
import structlog

from scalebridge.fleet.api import Fleet
from scalebridge.fleet.counting.order import Order
from scalebridge.fleet.engine.reply import PendingReply
from scalebridge.fleet.model.refusal import Code, Refusal
from scalebridge.rpc import replies, wire
from scalebridge.rpc.generated import externalgrpc_pb2 as pb
from scalebridge.rpc.loop_start import LoopStart

log = structlog.get_logger()

Call = grpc.ServicerContext

# Nearly all calls are these two, which seldom need their whole request, so they get the bytes.
UNDECODED = frozenset({"NodeGroupForNode", "NodeGroupGetOptions"})

# These wait for the journal and the cloud, so they have workers of their own.
WRITES = frozenset({"NodeGroupIncreaseSize", "NodeGroupDecreaseTargetSize", "NodeGroupDeleteNodes"})

# Few of the writers ever wait for a cloud. The more wait for the journal, the more share an update.
READ_WORKERS, WRITE_WORKERS = 32, 128
_LONGEST_WAIT = 60.0
_LOGGED_NODES = 200


class Servicer:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.loop_start = LoopStart()
        self._read_options = replies.options_reader(fleet.managed)

    def Refresh(self, request: pb.RefreshRequest, call: Call) -> pb.RefreshResponse:
        self._fleet.refresh(call.peer())
        self.loop_start.begin()
        return pb.RefreshResponse()

    def Cleanup(self, request: pb.CleanupRequest, call: Call) -> pb.CleanupResponse:
        # An autoscaler sends this as it exits, and its successor will need us as we are.
        return pb.CleanupResponse()

    def NodeGroups(self, request: pb.NodeGroupsRequest, call: Call) -> pb.NodeGroupsResponse:
        fleet = self._fleet
        views = fleet.groups()
        fleet.accounts.list_groups()
        groups = [wire.write_group(v.id, v.backend, v.spec, fleet.bounds(v)) for v in views]
        self.loop_start.end()
        return pb.NodeGroupsResponse(nodeGroups=groups)

    def NodeGroupForNode(self, request: bytes, call: Call) -> bytes:
        node = pb.NodeIdentityRequest.FromString(request).node
        view = self._fleet.group_of_known_node(node.providerID, node.name)
        view = view or self._fleet.group_for_node(wire.read_asked_node(request))
        if view is None:
            return b""
        return replies.group_for_node(view.id, view.backend, view.spec, self._fleet.bounds(view))

    def GPULabel(self, request: pb.GPULabelRequest, call: Call) -> pb.GPULabelResponse:
        label = self._fleet.gpu_label()
        self._fleet.accounts.new_autoscaler(call.peer())
        return pb.GPULabelResponse(label=label)

    def GetAvailableGPUTypes(
        self, request: pb.GetAvailableGPUTypesRequest, call: Call
    ) -> pb.GetAvailableGPUTypesResponse:
        response = pb.GetAvailableGPUTypesResponse()
        for name in self._fleet.gpu_types():
            response.gpuTypes.get_or_create(name)
        return response

    def NodeGroupTargetSize(
        self, request: pb.NodeGroupTargetSizeRequest, call: Call
    ) -> pb.NodeGroupTargetSizeResponse:
        return pb.NodeGroupTargetSizeResponse(targetSize=self._fleet.target_size(request.id))

    def NodeGroupNodes(
        self, request: pb.NodeGroupNodesRequest, call: Call
    ) -> pb.NodeGroupNodesResponse:
        return wire.write_instances(self._fleet.instances(request.id))

    def NodeGroupTemplateNodeInfo(
        self, request: pb.NodeGroupTemplateNodeInfoRequest, call: Call
    ) -> bytes:
        view = self._fleet.group(request.id)
        return replies.template(view.id, view.spec, self._fleet.runtime.gpu_label)

    def NodeGroupGetOptions(self, request: bytes, call: Call) -> bytes:
        asked = self._read_options(request)
        group = self._fleet.managed(asked.group_id)
        reply, warnings = asked.answer(group.view.spec)
        accounts = self._fleet.accounts
        if asked.autoscaler:
            accounts.heard(asked.autoscaler)
        for warning in warnings:
            group.warn_once(warning)
        if reply and (account := accounts.accounts.get(group.id)) and account.withholds_options:
            return b""
        return reply

    def PricingNodePrice(
        self, request: pb.PricingNodePriceRequest, call: Call
    ) -> pb.PricingNodePriceResponse:
        if not request.HasField("node"):
            raise wire.malformed("the request has no node")
        hours = wire.read_hours(request)
        hourly = self._fleet.hourly_node_price(wire.read_node(request.node))
        return pb.PricingNodePriceResponse(price=hours * hourly)

    def PricingPodPrice(
        self, request: pb.PricingPodPriceRequest, call: Call
    ) -> pb.PricingPodPriceResponse:
        hourly = self._fleet.hourly_pod_price(wire.read_pod(request))
        return pb.PricingPodPriceResponse(price=wire.read_hours(request) * hourly)

    def NodeGroupIncreaseSize(
        self, request: pb.NodeGroupIncreaseSizeRequest, call: Call
    ) -> pb.NodeGroupIncreaseSizeResponse:
        self._write(
            call,
            lambda caller: self._fleet.increase(request.id, request.delta, caller),
            method="NodeGroupIncreaseSize",
            group=request.id[:300],
            delta=request.delta,
        )
        return pb.NodeGroupIncreaseSizeResponse()

    def NodeGroupDecreaseTargetSize(
        self, request: pb.NodeGroupDecreaseTargetSizeRequest, call: Call
    ) -> pb.NodeGroupDecreaseTargetSizeResponse:
        self._write(
            call,
            lambda caller: self._fleet.cancel(request.id, request.delta),
            method="NodeGroupDecreaseTargetSize",
            group=request.id[:300],
            delta=request.delta,
        )
        return pb.NodeGroupDecreaseTargetSizeResponse()

    def NodeGroupDeleteNodes(
        self, request: pb.NodeGroupDeleteNodesRequest, call: Call
    ) -> pb.NodeGroupDeleteNodesResponse:
        wire.check_count("nodes", len(request.nodes))
        nodes = [wire.read_node(node) for node in request.nodes]
        self._write(
            call,
            lambda caller: self._fleet.remove(request.id, nodes, caller),
            method="NodeGroupDeleteNodes",
            group=request.id[:300],
            count=len(nodes),
            nodes=[(node.provider_id or node.name)[:300] for node in nodes[:_LOGGED_NODES]],
        )
        return pb.NodeGroupDeleteNodesResponse()

    def _write(
        self, call: Call, admit: Callable[[str], PendingReply | Order], **what: object
    ) -> None:
        caller, runtime = _caller(call), self._fleet.runtime
        try:
            left = _time_left(call, crowded=runtime.env.burst.is_on())
            if left <= 0 or not call.is_active():
                raise Refusal(Code.UNAVAILABLE, "the call's deadline is too near; nothing was done")
            # The journal's share of the time comes last, and must not be cut short.
            for_journal = min(max(3 * runtime.recorder.latency, left / 6), left)
            pending = admit(caller)
            finished = pending.wait(left - for_journal, for_journal, call.is_active)
        except Refusal as refusal:
            why = {"code": refusal.code.name, "reason": str(refusal)}
            log.warning("write", caller=caller, **what, outcome="refused", **why)
            raise
        if isinstance(pending, Order):
            what["bought"] = pending.bought
        log.info("write", caller=caller, **what, outcome="accepted" if finished else "pending")


def _time_left(call: Call, *, crowded: bool) -> float:
    """Answer before the deadline: after a timeout the autoscaler buys the capacity elsewhere."""
    remaining = call.time_remaining()
    if remaining is None:
        return _LONGEST_WAIT
    # A burst's replies queue for the GIL, and its calls may have queued before they were timed.
    margin = 1 if crowded else min(max(remaining * 0.1, 0.1), 1)
    return min(remaining - margin, _LONGEST_WAIT)


def _caller(call: Call) -> str:
    facts: Mapping[str, Any] = call.auth_context()
    names = facts.get("x509_common_name") or call.peer_identities() or ()
    name = b", ".join(names).decode(errors="replace")
    return f"{name} ({call.peer()})" if name else call.peer()
