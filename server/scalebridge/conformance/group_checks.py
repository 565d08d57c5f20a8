"""Read-only rules for groups, instances and nodes."""

import re
import time
from collections import Counter
from contextlib import suppress

from scalebridge.conformance.check import Broken, Checks, Skipped, require
from scalebridge.conformance.server import (
    CREATING,
    DELETING,
    FOREIGN_ID,
    RUNNING,
    CallFailed,
    Server,
    stand_in,
)
from scalebridge.rpc.generated import externalgrpc_pb2 as pb

CHECKS: Checks[Server] = Checks()

_SAMPLE = 20
# A group may be resized between two calls, so a disagreement counts only if it lasts.
_LOOKS, _PAUSE = 4, 0.3
_ID_FORMS = {
    "azure": r"azure:///subscriptions/[^/]+/resourceGroups/[^/A-Z]+/providers/Microsoft\.Compute/"
    r"(virtualMachineScaleSets/[^/]+/)?virtualMachines/[^/]+",
    "aws": r"aws:///[^/A-Z]*/(i-[0-9a-f]+|i-placeholder-.+)",
    "gce": r"gce://[^A-Z]+",
}


@CHECKS.add("ends every loop before it has looked at a single pod")
def refresh_answers(server: Server) -> None:
    """Refresh succeeds."""
    server.call("Refresh")


@CHECKS.add("keeps the wrong GPU label for as long as it runs, or fails its first loop")
def answers_before_refresh(server: Server) -> None:
    """GPULabel and NodeGroupForNode answer before the first Refresh as they do after it."""
    for method, late in server.early_answers().items():
        early = server.before_refresh.get(method, late)
        if isinstance(late, CallFailed):
            continue  # the call's own check reports it
        if isinstance(early, CallFailed):
            require(early.code == "UNAVAILABLE", f"before a Refresh, {early}")
        else:
            require(early == late, f"{method} gave {early!r} before a Refresh, and {late!r} after")


@CHECKS.add("sees no groups, scales nothing, and forgets its open scale-ups")
def groups_are_listed(server: Server) -> None:
    """NodeGroups lists at least one group."""
    require(server.call("NodeGroups").nodeGroups, "the list is empty")


@CHECKS.add("mixes groups up, or never resizes them")
def groups_are_valid(server: Server) -> None:
    """Each group has an id of its own, and 0 <= minSize <= maxSize."""
    counts = Counter(group.id for group in server.groups)
    for group in server.groups:
        require(group.id and counts[group.id] == 1, f"the id {group.id!r} is empty or repeated")
        bounds = f"{group.id} has the bounds {group.minSize} to {group.maxSize}"
        require(0 <= group.minSize <= group.maxSize, bounds)


@CHECKS.add("forgets the templates and open scale-ups of a group that drops out")
def groups_are_stable(server: Server) -> None:
    """The same groups are listed after a Refresh."""
    before = {group.id for group in server.groups}
    server.call("Refresh")
    after = {group.id for group in server.call("NodeGroups").nodeGroups}
    require(before == after, f"these came or went: {sorted(before ^ after)[:5]}")


@CHECKS.add("ends every loop, for all groups")
def target_size_answers(server: Server) -> None:
    """NodeGroupTargetSize gives a size for each group."""
    for group in server.groups:
        require((size := server.target(group.id)) >= 0, f"{group.id} has the target {size}")


@CHECKS.add("ends every loop, or counts one machine twice")
def instances_are_listed(server: Server) -> None:
    """NodeGroupNodes answers within 4 MiB, with ids that no other instance has."""
    counts = Counter(each.id for group in server.groups for each in server.instances(group.id))
    for instance_id, count in counts.items():
        require(instance_id and count == 1, f"the id {instance_id!r} is empty or repeated")


@CHECKS.add("waits for ever on capacity that it cannot name, which absorbs pending pods")
def instances_match_target(server: Server) -> None:
    """A group lists one instance for each unit of its target."""
    for group in server.groups:
        for _ in range(_LOOKS):
            target, instances = server.target(group.id), server.instances(group.id)
            staying = sum(each.status.instanceState != DELETING for each in instances)
            if staying <= target <= len(instances):
                break
            time.sleep(_PAUSE)
        else:
            raise Broken(f"{group.id} has the target {target} but lists {staying} instances")


@CHECKS.add("discards the instance's error, and on some releases never cleans it up")
def instance_states_are_explicit(server: Server) -> None:
    """Each instance is running, creating or deleting."""
    for _, instances in server.all_instances():
        for each in instances:
            require(each.status.instanceState in (1, 2, 3), f"{each.id} has no known state")


@CHECKS.add("ignores the failure, and waits out its provision time before trying another group")
def instance_errors_are_usable(server: Server) -> None:
    """An error has a code and the class 1 or 99, and is on a creating instance."""
    listed = (each for _, instances in server.all_instances() for each in instances)
    failed = [each for each in listed if each.status.errorInfo.ByteSize()]
    if not failed:
        raise Skipped("no instance has an error")
    for each in failed:
        error = each.status.errorInfo
        require(
            each.status.instanceState == CREATING, f"{each.id} has an error but is not creating"
        )
        require(error.errorCode, f"the error of {each.id} has no code")
        require(
            error.instanceErrorClass in (1, 99),
            f"the error of {each.id} has the class {error.instanceErrorClass}",
        )


@CHECKS.add("restarts its clock for the instance at every look, and so never cleans it up")
def instance_ids_are_stable(server: Server) -> None:
    """An instance keeps its id from one call to the next, and over a Refresh."""
    for group, _ in server.all_instances():
        for _ in range(_LOOKS):
            first = {each.id for each in server.instances(group.id)}
            with suppress(CallFailed):  # refresh-answers reports it
                server.call("Refresh")
            if first == (second := {each.id for each in server.instances(group.id)}):
                break
        else:
            raise Broken(f"the ids of {group.id} keep changing, such as {min(first ^ second)}")


@CHECKS.add("takes a healthy machine for unregistered, and deletes it after its provision time")
def instance_ids_match_nodes(server: Server) -> None:
    """An instance's id is its Node's spec.providerID, byte for byte."""
    spelling = {provider_id.lower(): provider_id for provider_id in server.provider_ids}
    compared = False
    for _, instances in server.all_instances():
        for each in instances:
            scheme, found, _ = each.id.partition("://")
            if real := spelling.get(each.id.lower()):
                require(each.id == real, f"{each.id} is listed, but the node has {real}")
            elif form := _ID_FORMS.get(scheme.lower()):
                right = re.fullmatch(form, each.id) or not re.fullmatch(form, each.id, re.I)
                require(right, f"{each.id} is not in the case that nodes of {scheme} use")
            elif found:
                require(scheme == scheme.lower(), f"the scheme of {each.id} is not in lower case")
            compared = compared or bool(real or form)
    for provider_id in server.provider_ids[: _SAMPLE * 10]:
        if owner := server.group_of(stand_in(provider_id)).id:
            listed = {each.id: each.status.instanceState for each in server.instances(owner)}
            # The Node of a machine that has gone lingers, so it takes a machine without one too.
            nodeless = [i for i in listed.keys() - server.provider_ids if listed[i] in (0, RUNNING)]
            if provider_id not in listed and nodeless:
                raise Broken(f"{owner} owns {provider_id}, but lists {min(nodeless)} instead")
    if not compared:
        raise Skipped("give --nodes to compare the ids with those of real nodes")


@CHECKS.add("cannot clean up the instance, and deletes nothing in its group")
def instances_resolve(server: Server) -> None:
    """NodeGroupForNode finds an instance's group from its id alone."""
    for group, instances in server.all_instances():
        for each in instances[: _SAMPLE // 2] + instances[_SAMPLE // 2 :][-_SAMPLE // 2 :]:
            found = server.group_of(stand_in(each.id)).id
            if found != group.id and each in server.instances(group.id):
                raise Broken(f"{each.id} is listed by {group.id} but resolves to {found!r}")


@CHECKS.add("uses this copy of the bounds for scale-down, and so passes the real minimum")
def node_lookup_repeats_bounds(server: Server) -> None:
    """NodeGroupForNode gives the same minSize and maxSize as NodeGroups."""
    for group, instances in server.all_instances():
        if instances and (found := server.group_of(stand_in(instances[0].id))).id == group.id:
            require(
                (found.minSize, found.maxSize) == (group.minSize, group.maxSize),
                f"{group.id} has the bounds {found.minSize} to {found.maxSize} here, "
                f"and {group.minSize} to {group.maxSize} in NodeGroups",
            )


@CHECKS.add("ends its loop or fails every scale-up, for as long as such a node is in the cluster")
def foreign_nodes_have_no_group(server: Server) -> None:
    """Another cloud's node, or one with no provider id, gets no group and no error."""
    for provider_id in (FOREIGN_ID, ""):
        found = server.group_of(pb.ExternalGrpcNode(name="foreign-node", providerID=provider_id))
        require(not found.id, f"the provider id {provider_id!r} resolves to {found.id}")
