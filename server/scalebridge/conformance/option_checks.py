"""Read-only rules for options and prices, both of which are optional."""

import math
from collections.abc import Iterator
from contextlib import suppress

from scalebridge.conformance.check import Broken, Checks, Skipped
from scalebridge.conformance.releases import Releases, span
from scalebridge.conformance.server import CallFailed, Server
from scalebridge.conformance.template_checks import simulated_node, templates
from scalebridge.rpc.generated import externalgrpc_pb2 as pb
from scalebridge.rpc.generated import kube_pb2 as kube

CHECKS: Checks[Server] = Checks()

_OLD = ("scaleDownUnneededTime", "scaleDownUnreadyTime", "MaxNodeProvisionTime")
_NEW = ("scaleDownUnneededDuration", "scaleDownUnreadyDuration", "MaxNodeProvisionDuration")
_THRESHOLDS = {"scaleDownUtilizationThreshold": 0.5, "scaleDownGpuUtilizationThreshold": 0.5}
# The duration fields that each generation of clients sends, and reads back.
_CLIENTS: dict[Releases, tuple[str, ...]] = {
    span("1.25", "1.28"): _OLD[:2],
    span("1.29", "1.34.1"): _OLD,
    span("1.34.2", "1.34"): _OLD + _NEW,
    span("1.35", "1.36"): _NEW,
}
_HOUR = ({"seconds": 1_700_000_000}, {"seconds": 1_700_003_600})
_OLD_HOUR = dict(zip(("startTime", "endTime"), _HOUR, strict=True))
_NEW_HOUR = dict(zip(("startTimestamp", "endTimestamp"), _HOUR, strict=True))
_OLD_CLIENTS, _NEW_CLIENTS = span("1.25", "1.34.1"), span("1.35", "1.36")


class _Faults:
    """Gathers one fault per generation, so that all unfit releases are known."""

    def __init__(self) -> None:
        self._found: dict[Releases, str] = {}

    def add(self, releases: Releases, message: str) -> None:
        self._found.setdefault(releases, message)

    def conclude(self) -> None:
        if self._found:
            message = "; ".join(dict.fromkeys(self._found.values()))
            raise Broken(message, frozenset[int]().union(*self._found))


def _ask(
    server: Server, group_id: str, fields: tuple[str, ...]
) -> pb.NodeGroupAutoscalingOptions | None:
    durations = {n: {"duration": 900 * 10**9} if n in _OLD else {"seconds": 900} for n in fields}
    reply = server.call("NodeGroupGetOptions", id=group_id, defaults={**_THRESHOLDS, **durations})
    options: pb.NodeGroupAutoscalingOptions = reply.nodeGroupAutoscalingOptions
    return options if reply.HasField("nodeGroupAutoscalingOptions") else None


def _options_sent(server: Server) -> Iterator[tuple[str, Releases, pb.NodeGroupAutoscalingOptions]]:
    for group in server.groups:
        for releases, fields in _CLIENTS.items():
            with suppress(CallFailed):  # options-answer reports it
                if (options := _ask(server, group.id, fields)) is not None:
                    yield group.id, releases, options


@CHECKS.add("scales no node of the group down, and loses track of its scale-ups")
def options_answer(server: Server) -> None:
    """NodeGroupGetOptions succeeds for clients of every generation, or is not implemented."""
    faults, implemented = _Faults(), True
    for group in server.groups:
        for releases, fields in _CLIENTS.items():
            try:
                _ask(server, group.id, fields)
            except CallFailed as error:
                if error.code == "UNIMPLEMENTED":
                    implemented = False
                else:
                    faults.add(releases, str(error))
    faults.conclude()
    if not implemented:
        reason = "not implemented; OK with no options would suit every release"
        raise Skipped(reason, unfit=span("1.25", "1.29"))


@CHECKS.add("crashes on a missing duration, or takes a missing value as zero")
def options_are_complete(server: Server) -> None:
    """Options, if sent, hold every value that the client sent as a default."""
    faults = _Faults()
    for group_id, releases, options in _options_sent(server):
        sent, present = _CLIENTS[releases], {field.name for field, _ in options.ListFields()}
        for forms in zip(_OLD, _NEW, strict=True):
            if (readable := [name for name in forms if name in sent]) and present.isdisjoint(
                readable
            ):
                faults.add(releases, f"the options of {group_id} lack {readable[0]}")
        # The old form counts nanoseconds, so 900 there is a mistake for 15 minutes.
        old, new = options.MaxNodeProvisionTime, options.MaxNodeProvisionDuration
        for name, seconds in ((_NEW[2], new.seconds), (_OLD[2], old.duration // 10**9)):
            if name in sent and name in present:
                if seconds < 1:
                    faults.add(releases, f"{name} of {group_id} is under a second")
                break
        # One threshold of zero may be meant; both are what a server gets by forgetting them.
        if present.isdisjoint(_THRESHOLDS):
            faults.add(releases, f"the options of {group_id} lack the utilization thresholds")
    faults.conclude()


@CHECKS.add(
    "sets its provision time (1.27, 1.28) or node startup time (from 1.35) to zero, "
    "and then deletes booting machines or orders them twice"
)
def options_only_where_safe(server: Server) -> None:
    """No options, not even echoed defaults, go to a client that sent no MaxNodeProvisionTime."""
    faults = _Faults()
    for group_id, releases, _ in _options_sent(server):
        if _OLD[2] not in _CLIENTS[releases]:
            faults.add(releases - span("1.25", "1.26"), f"options are sent for {group_id}")
    faults.conclude()


@CHECKS.add("with --expander=price, always picks that group, whatever it really costs")
def node_prices_are_positive(server: Server) -> None:
    """A template node's price for an hour is above zero in both wire generations, or an error."""
    known: dict[str, kube.Node] = {}
    with suppress(Skipped):
        known = templates(server)
    requests = {g.id: {"node": simulated_node(g.id, known.get(g.id))} for g in server.groups}
    _check_prices(
        server,
        "PricingNodePrice",
        [(i, _OLD_CLIENTS, {**fields, **_OLD_HOUR}) for i, fields in requests.items()]
        + [(i, _NEW_CLIENTS, {**fields, **_NEW_HOUR}) for i, fields in requests.items()],
    )


@CHECKS.add("with --expander=price, divides by zero when it ranks groups")
def pod_prices_are_positive(server: Server) -> None:
    """A pod's price for an hour is above zero in both wire generations, or an error."""
    requests = {"cpu": kube.Quantity(string="500m"), "memory": kube.Quantity(string="500Mi")}
    container = kube.Container(name="main", resources=kube.ResourceRequirements(requests=requests))
    pod = kube.Pod(
        metadata=kube.ObjectMeta(name="probe"), spec=kube.PodSpec(containers=[container])
    )
    _check_prices(
        server,
        "PricingPodPrice",
        [
            ("a pod", _OLD_CLIENTS, {"pod": pod, **_OLD_HOUR}),
            ("a pod", _NEW_CLIENTS, {"pod_bytes": pod.SerializeToString(), **_NEW_HOUR}),
        ],
    )


def _check_prices(
    server: Server, method: str, questions: list[tuple[str, Releases, dict[str, object]]]
) -> None:
    faults, errors = _Faults(), []
    for subject, releases, fields in questions:
        try:
            price = server.call(method, **fields).price
        except CallFailed as error:
            errors.append(error)
            continue
        if not 0 < price < math.inf:
            faults.add(releases, f"the price of {subject} is {price}")
    faults.conclude()
    if len(errors) == len(questions):
        raise Skipped(f"no price is given, so --expander=price cannot be used: {errors[0]}")
