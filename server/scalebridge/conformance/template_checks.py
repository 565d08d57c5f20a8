"""Read-only rules for templates and the GPU label."""

from decimal import Decimal

from google.protobuf.message import DecodeError

from scalebridge.backend import check_label, parse_quantity
from scalebridge.conformance.check import Broken, Checks, Skipped, require
from scalebridge.conformance.releases import EVERY, span
from scalebridge.conformance.server import CallFailed, Server
from scalebridge.rpc.generated import externalgrpc_pb2 as pb
from scalebridge.rpc.generated import kube_pb2 as kube

CHECKS: Checks[Server] = Checks()

# The releases for which each resource makes a labelled node ready.
_KNOWN_DEVICES = {
    "nvidia.com/gpu": EVERY,
    "microsoft.com/directx": span("1.26", "1.36"),
    "amd.com/gpu": span("1.34.3", "1.36"),
    "habana.ai/gaudi": span("1.34.3", "1.36"),
    "gpu.intel.com/xe": span("1.35", "1.36"),
}


def simulated_node(group_id: str, template: kube.Node | None = None) -> pb.ExternalGrpcNode:
    name = f"template-node-for-{group_id}-5577006791947779410"
    if template is None:
        return pb.ExternalGrpcNode(name=name)
    return pb.ExternalGrpcNode(
        name=name, providerID=template.spec.providerID, labels=template.metadata.labels
    )


def templates(server: Server) -> dict[str, kube.Node]:
    """Each group's template, from whichever field has it."""
    return {
        group_id: _decode(group_id, reply.nodeBytes) if reply.nodeBytes else reply.nodeInfo
        for group_id, reply in _replies(server).items()
        if reply.ByteSize()
    }


def _replies(server: Server) -> dict[str, pb.NodeGroupTemplateNodeInfoResponse]:
    replies = {}
    for group in server.groups:
        try:
            replies[group.id] = server.call("NodeGroupTemplateNodeInfo", id=group.id)
        except CallFailed:
            continue  # template-answers reports it
    if not replies:
        raise Skipped("no template is served")
    return replies


def _decode(group_id: str, node_bytes: bytes) -> kube.Node:
    try:
        return kube.Node.FromString(node_bytes)
    except DecodeError:
        raise Broken(f"nodeBytes of {group_id} is not a bare protobuf Node") from None


def _essence(node: kube.Node) -> object:
    """What scheduling goes by. Encoders differ in how they write the rest when it is empty."""
    spec, status = node.spec, node.status
    amounts = [
        {k: v.string for k, v in each.items()} for each in (status.capacity, status.allocatable)
    ]
    taints = [(taint.key, taint.value, taint.effect) for taint in spec.taints]
    return dict(node.metadata.labels), taints, spec.unschedulable, amounts


def _amount(group_id: str, name: str, quantity: kube.Quantity) -> Decimal:
    try:
        return parse_quantity(quantity.string)
    except ValueError:
        raise Broken(f"{group_id} has {quantity.string!r} as its {name}") from None


@CHECKS.add("cannot scale the group from zero, and up to 1.33.0 may end every loop")
def template_answers(server: Server) -> None:
    """NodeGroupTemplateNodeInfo succeeds for each group, or is not implemented."""
    missing = []
    for group in server.groups:
        try:
            server.call("NodeGroupTemplateNodeInfo", id=group.id)
        except CallFailed as error:
            if error.code != "UNIMPLEMENTED":
                raise
            missing.append(group.id)
    if missing:
        reason = f"not implemented, so {missing[0]} cannot scale from zero"
        raise Skipped(reason, unfit=span("1.25", "1.31.3"))


@CHECKS.add("crashes on the empty template", span("1.25", "1.34.1"))
def template_in_old_field(server: Server) -> None:
    """The template is in nodeInfo."""
    for group_id, reply in _replies(server).items():
        if not reply.HasField("nodeInfo"):
            raise Broken(f"{group_id} has no nodeInfo", None if reply.nodeBytes else EVERY)


@CHECKS.add("crashes on the empty template", span("1.35", "1.36"))
def template_in_new_field(server: Server) -> None:
    """The template is in nodeBytes, as a bare protobuf Node."""
    for group_id, reply in _replies(server).items():
        require(reply.nodeBytes, f"{group_id} has no nodeBytes")
        _decode(group_id, reply.nodeBytes)


@CHECKS.add("plans with a different node after an upgrade")
def template_fields_agree(server: Server) -> None:
    """nodeInfo and nodeBytes hold the same node."""
    both = {i: r for i, r in _replies(server).items() if r.nodeBytes and r.HasField("nodeInfo")}
    if not both:
        raise Skipped("no template is in both fields")
    for group_id, reply in both.items():
        same = _essence(_decode(group_id, reply.nodeBytes)) == _essence(reply.nodeInfo)
        require(same, f"they differ for {group_id}")


@CHECKS.add("finds that no pod fits, and never scales the group from zero")
def template_has_resources(server: Server) -> None:
    """Quantities parse, allocatable has cpu, memory and pods, and capacity has the first two."""
    for group_id, node in templates(server).items():
        for field, needed in (
            ("allocatable", ["cpu", "memory", "pods"]),
            ("capacity", ["cpu", "memory"]),
        ):
            listed = getattr(node.status, field).items()
            amounts = {name: _amount(group_id, name, quantity) for name, quantity in listed}
            for name in needed:
                require(amounts.get(name), f"{group_id} has no {name} in its {field}")


@CHECKS.add("finds that pods which select on these do not fit, and does not scale for them")
def template_is_schedulable(server: Server) -> None:
    """The template is not cordoned, and has the hostname, os and arch labels."""
    for group_id, node in templates(server).items():
        require(not node.spec.unschedulable, f"{group_id} is unschedulable")
        for key in ("kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch"):
            require(key in node.metadata.labels, f"{group_id} lacks the label {key}")


@CHECKS.add("does not wait for GPU drivers, and asks again for every node")
def gpu_label_answers(server: Server) -> None:
    """GPULabel is a label key or empty, and the same each time."""
    first, second = (server.call("GPULabel").label for _ in range(2))
    require(first == second, f"it is {first!r}, then {second!r}")
    try:
        check_label(first or "none", "")
    except ValueError:
        raise Broken(f"{first!r} is not a label key") from None


@CHECKS.add("counts every GPU as not-listed in its metrics", frozenset())
def gpu_types_answer(server: Server) -> None:
    """GetAvailableGPUTypes succeeds, or is not implemented."""
    try:
        server.call("GetAvailableGPUTypes")
    except CallFailed as error:
        if error.code == "UNIMPLEMENTED":
            raise Skipped("not implemented; only metrics use it") from None
        raise


@CHECKS.add("treats such nodes as unready for good, and may drain them while they are busy")
def gpu_label_needs_known_device(server: Server) -> None:
    """A template has the GPU label only with a device that the autoscaler knows."""
    key = server.call("GPULabel").label
    labelled = {i: node for i, node in templates(server).items() if key in node.metadata.labels}
    if not labelled:
        raise Skipped("no template has the GPU label")
    unfit: dict[str, frozenset[int]] = {}
    for group_id, node in labelled.items():
        has = node.status.allocatable
        fit = [r for n, r in _KNOWN_DEVICES.items() if n in has and _amount(group_id, n, has[n])]
        unfit[group_id] = EVERY.difference(*fit)
    if faulty := [group_id for group_id, releases in unfit.items() if releases]:
        message = f"{faulty[0]} has the label {key} without nvidia.com/gpu"
        raise Broken(message, frozenset[int]().union(*unfit.values()))


@CHECKS.add("fails every scale-up while one is open", span("1.35", "1.36"))
def simulated_nodes_are_accepted(server: Server) -> None:
    """A template-node-for-... node resolves to its group or to none, without an error."""
    for group_id, template in templates(server).items():
        found = server.group_of(simulated_node(group_id, template)).id
        require(found in ("", group_id), f"the simulated node of {group_id} resolves to {found}")
