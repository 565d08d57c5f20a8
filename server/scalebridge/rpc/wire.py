"""Translation between the fleet's plain data and both generations of the wire."""

from collections.abc import Iterable, Mapping
from decimal import Decimal

from google.protobuf.message import DecodeError

from scalebridge.backend import InstanceState, NodeRef, Options, format_quantity, parse_quantity
from scalebridge.fleet.model.counting import Autoscaler
from scalebridge.fleet.model.refusal import Code, Refusal
from scalebridge.fleet.model.view import Entry
from scalebridge.fleet.templates.prices import Amounts, PodRequests
from scalebridge.fleet.templates.spec import GroupSpec
from scalebridge.fleet.templates.template import Template
from scalebridge.rpc.generated import externalgrpc_pb2 as pb
from scalebridge.rpc.generated import kube_pb2 as kube

_STATES = {
    InstanceState.CREATING: pb.InstanceStatus.instanceCreating,
    InstanceState.RUNNING: pb.InstanceStatus.instanceRunning,
    InstanceState.DELETING: pb.InstanceStatus.instanceDeleting,
}
_OUT_OF_RESOURCES, _OTHER_ERROR = 1, 99
# The list must stay under the 4 MiB that the autoscaler accepts.
_MESSAGE_BUDGET = 500_000
_MOST_ENTRIES = 50_000

_SCALARS = {
    "scale_down_utilization_threshold": "scaleDownUtilizationThreshold",
    "scale_down_gpu_utilization_threshold": "scaleDownGpuUtilizationThreshold",
    "zero_or_max_node_scaling": "zeroOrMaxNodeScaling",
    "ignore_daemonsets_utilization": "ignoreDaemonSetsUtilization",
}
_DURATIONS = {
    "scale_down_unneeded_time": ("scaleDownUnneededTime", "scaleDownUnneededDuration"),
    "scale_down_unready_time": ("scaleDownUnreadyTime", "scaleDownUnreadyDuration"),
    "max_node_provision_time": ("MaxNodeProvisionTime", "MaxNodeProvisionDuration"),
}


def malformed(message: str) -> Refusal:
    return Refusal(Code.INVALID_ARGUMENT, message)


def check_count(what: str, count: int) -> None:
    """An empty entry is two bytes on the wire, and hundreds once it is read."""
    if count > _MOST_ENTRIES:
        raise malformed(f"the request has more than {_MOST_ENTRIES} {what}")


def read_node(node: pb.ExternalGrpcNode) -> NodeRef:
    return NodeRef(
        provider_id=node.providerID,
        name=node.name,
        labels=node.labels,
        annotations=node.annotations,
    )


def read_asked_node(encoded: bytes) -> NodeRef:
    request = pb.NodeGroupForNodeRequest.FromString(encoded)
    if not request.HasField("node"):
        raise malformed("the request has no node")
    return read_node(request.node)


def write_group(
    group_id: str, backend: str, spec: GroupSpec, bounds: tuple[int, int]
) -> pb.NodeGroup:
    debug = f"{group_id} ({backend}, {spec.min_size} to {spec.max_size})"
    return pb.NodeGroup(
        id=group_id,
        minSize=bounds[0],
        maxSize=bounds[1],
        debug=f"{debug}: {spec.problem}" if spec.problem else debug,
    )


def write_instances(entries: Iterable[Entry]) -> pb.NodeGroupNodesResponse:
    response, budget = pb.NodeGroupNodesResponse(), _MESSAGE_BUDGET
    for entry in entries:
        status = response.instances.add(id=entry.id).status
        status.instanceState = _STATES[entry.state]
        if failure := entry.failure:
            error = status.errorInfo
            error.errorCode = failure.code[:100]
            error.instanceErrorClass = (
                _OUT_OF_RESOURCES if failure.out_of_capacity else _OTHER_ERROR
            )
            if budget > 0:
                error.errorMessage = failure.message[:1000]
                budget -= error.ByteSize()
    return response


def write_template(template: Template) -> pb.NodeGroupTemplateNodeInfoResponse:
    """Fill both fields: a client that finds its own one empty crashes."""
    node = kube.Node(
        metadata=kube.ObjectMeta(
            name=template.name, labels=template.labels, annotations=template.annotations
        ),
        spec=kube.NodeSpec(
            taints=[kube.Taint(key=t.key, value=t.value, effect=t.effect) for t in template.taints]
        ),
        status=kube.NodeStatus(
            capacity=_quantities(template.capacity),
            allocatable=_quantities(template.allocatable),
            conditions=[kube.NodeCondition(type="Ready", status="True")],
            nodeInfo=kube.NodeSystemInfo(
                operatingSystem=template.labels.get("kubernetes.io/os"),
                architecture=template.labels.get("kubernetes.io/arch"),
            ),
        ),
    )
    return pb.NodeGroupTemplateNodeInfoResponse(
        nodeInfo=node, nodeBytes=node.SerializeToString(deterministic=True)
    )


def _quantities(amounts: Mapping[str, Decimal]) -> dict[str, kube.Quantity]:
    return {name: kube.Quantity(string=format_quantity(value)) for name, value in amounts.items()}


def read_autoscaler(defaults: pb.NodeGroupAutoscalingOptions) -> Autoscaler:
    """The fields that it sends tell its release: neither up to 1.28, and only the new from 1.35."""
    old, new = (
        defaults.HasField("MaxNodeProvisionTime"),
        defaults.HasField("scaleDownUnneededDuration"),
    )
    seconds = (
        defaults.MaxNodeProvisionDuration.seconds or defaults.MaxNodeProvisionTime.duration / 1e9
    )
    return Autoscaler(forgets=new and not old, provision_time=seconds if seconds > 0 else None)


def takes_options(defaults: pb.NodeGroupAutoscalingOptions) -> bool:
    """On 1.27 and 1.28 any options set the provision time to zero, and 1.25 looks like them."""
    return defaults.HasField("MaxNodeProvisionTime") or defaults.HasField(
        "scaleDownUnneededDuration"
    )


def write_options(
    overrides: Options, defaults: pb.NodeGroupAutoscalingOptions
) -> pb.NodeGroupAutoscalingOptions:
    """The client merges nothing, so start from its defaults."""
    options = pb.NodeGroupAutoscalingOptions()
    options.CopyFrom(defaults)
    for name, field in _SCALARS.items():
        if (value := getattr(overrides, name)) is not None:
            setattr(options, field, value)
    for name, (old, new) in _DURATIONS.items():
        if (seconds := getattr(overrides, name)) is not None:
            nanoseconds = round(seconds * 1e9)
        elif defaults.HasField(new):
            nanoseconds = getattr(defaults, new).ToNanoseconds()
        else:
            nanoseconds = getattr(defaults, old).duration
        if not -(2**63) <= nanoseconds < 2**63:
            raise malformed(f"defaults.{new} is out of range")
        # Both are always present, even when zero: old clients dereference theirs unchecked.
        getattr(options, old).duration = nanoseconds
        getattr(options, new).FromNanoseconds(nanoseconds)
    return options


def read_hours(request: pb.PricingNodePriceRequest | pb.PricingPodPriceRequest) -> float:
    if request.HasField("startTimestamp") and request.HasField("endTimestamp"):
        seconds = request.endTimestamp.seconds - request.startTimestamp.seconds
        nanos = request.endTimestamp.nanos - request.startTimestamp.nanos
    elif request.HasField("startTime") and request.HasField("endTime"):
        seconds = request.endTime.seconds - request.startTime.seconds
        nanos = request.endTime.nanos - request.startTime.nanos
    else:
        raise malformed("the request needs a start time and an end time")
    if (hours := (seconds + nanos / 1e9) / 3600) < 0:
        raise malformed("the end time is before the start time")
    return hours


def read_pod(request: pb.PricingPodPriceRequest) -> PodRequests:
    if not (request.pod_bytes or request.HasField("pod")):
        raise malformed("the request has no pod")
    return decode_pod(request.pod_bytes) if request.pod_bytes else _requests_of(request.pod.spec)


def decode_pod(encoded: bytes) -> PodRequests:
    try:
        return _requests_of(kube.Pod.FromString(encoded).spec)
    except DecodeError:
        raise malformed("pod_bytes is not an encoded Pod") from None


def _requests_of(spec: kube.PodSpec) -> PodRequests:
    check_count("containers", len(spec.containers) + len(spec.initContainers))
    return PodRequests(
        containers=[_requests(container.resources) for container in spec.containers],
        init_containers=[
            (_requests(container.resources), container.restartPolicy == "Always")
            for container in spec.initContainers
        ],
        pod_level=_amounts(spec.resources.requests),
        overhead=_amounts(spec.overhead),
    )


def _requests(resources: kube.ResourceRequirements) -> Amounts:
    # A limit with no request stands for both, and devices are usually written that way.
    return _amounts({**resources.limits, **resources.requests})


def _amounts(quantities: Mapping[str, kube.Quantity]) -> Amounts:
    amounts = {}
    for name, quantity in quantities.items():
        try:
            amounts[name] = float(parse_quantity(quantity.string[:100]))
        except ValueError as error:
            raise malformed(f"the pod's {name[:100]}: {error}") from None
    return amounts
