"""The backend: MachineDeployments, MachineSets and MachinePools on a management cluster."""

from collections.abc import Mapping, Sequence

from scalebridge.backend import (
    Backend,
    BackendError,
    Conflict,
    Context,
    Group,
    Instance,
    InstanceState,
    Machine,
    NodeRef,
    NotFound,
    Rejected,
    UnreadableGroup,
)
from scalebridge_clusterapi.api import Api
from scalebridge_clusterapi.cancelling import Cancelling
from scalebridge_clusterapi.catalogue import Catalogue, infrastructure_kind
from scalebridge_clusterapi.census import Census
from scalebridge_clusterapi.connection import Management
from scalebridge_clusterapi.discovery import Discovery, bounds
from scalebridge_clusterapi.names import POOL
from scalebridge_clusterapi.nodes import Nodes
from scalebridge_clusterapi.objects import text_at
from scalebridge_clusterapi.reader import Reader
from scalebridge_clusterapi.settings import ClusterApiSettings
from scalebridge_clusterapi.template import Description, revision_of
from scalebridge_clusterapi.writer import Writer, tied_with_marks


class ClusterApiBackend(Backend[ClusterApiSettings]):
    settings_class = ClusterApiSettings
    gpu_label = "cluster-api/accelerator"
    read_lag = 0.0  # the API server's reads are consistent

    def __init__(self, settings: ClusterApiSettings, context: Context) -> None:
        super().__init__(settings := settings.with_variables(), context)
        self._management = management = Management(settings, context)
        api = Api(lambda: management.client, context.clock)
        self._catalogue = Catalogue(api, settings, context, separate=management.is_separate)
        self._discovery = Discovery(settings.discovery, context.warn_once)
        self._reader = Reader(api, self._catalogue, self._discovery)
        self._writer = Writer(api, self._reader, context)
        self._nodes = Nodes(context, separate=management.is_separate)
        self._cancelling = Cancelling(self._nodes, context.clock)
        self._served: Mapping[str, Census] = {}
        self._owners: Mapping[tuple[str, str], str] = {}  # by API group, and NAMESPACE/MACHINE

    def list_groups(self) -> list[Group | UnreadableGroup]:
        self._management.follow_file()
        found = self._reader.read_all()
        node_ids = self._nodes.provider_ids([c for c in found.values() if isinstance(c, Census)])
        groups: list[Group | UnreadableGroup] = []
        served = {}
        for name, census in found.items():
            try:
                if isinstance(census, BackendError):
                    raise census
                if self._has_machines(census):
                    groups.append(self._group(census, node_ids))
                    served[name] = census
            except BackendError as error:
                groups.append(UnreadableGroup(name=name, error=error))
        self._remember(served)
        for census in served.values():
            self._writer.tend(census)
        return groups

    def read_group(self, name: str) -> Group:
        census = self._reader.read(name)
        if not self._has_machines(census):
            raise NotFound(f"{name} has no Machines")
        return self._group(census, self._nodes.provider_ids([census]))

    def grow(self, group: Group, count: int, request_id: str) -> None:
        self._writer.raise_to(group.handle, group.target + count)

    def remove(self, group: Group, instances: Sequence[Instance], request_id: str) -> None:
        census: Census = group.handle
        if self._ignores_marks(census):
            raise Rejected(_only_grows(census), code="IgnoresMarks")
        staying = {each.uid: each for each in census.staying}
        if bare := [each.provider_id for each in instances if each.uid not in staying]:
            raise Rejected(f"{census.name} has no Machine for {bare[0]}, so it cannot be named")
        victims = [staying[each.uid] for each in instances]
        self._nodes.check_are_ours(census, victims)
        self._writer.lower(census, len(victims), victims)

    def cancel(self, group: Group, count: int, request_id: str) -> None:
        census: Census = group.handle
        # It may have an instance that it does not list yet, and would then have a victim to pick.
        if self._ignores_marks(census) and (census.size or census.scalable.status.replicas):
            raise Rejected(_only_grows(census), code="IgnoresMarks")
        unmade, machines = self._cancelling.choose(census, count)
        if possible := unmade + len(machines):
            self._writer.lower(census, possible, machines)
        if possible < count:
            message = f"{group.name} may be starting {count - possible} of the machines on order"
            raise Conflict(message, applied=possible)

    def describe(self, group: Group) -> Machine:
        census: Census = group.handle
        infrastructure, problem = {}, ""
        try:
            infrastructure = self._catalogue.infrastructure(census.scalable)
        except (Rejected, NotFound) as error:
            problem = f"its infrastructure template cannot be read: {error}"
        description = Description(census, infrastructure, self.context.warn_once)
        return description.machine(self.settings.default_arch or "amd64", problem)

    def group_hint(self, node: NodeRef) -> str | None:
        for key, name in node.annotations.items():
            api_group, _, word = key.partition("/")
            if word == "machine":
                # OpenShift's annotation has the namespace in it.
                namespace = node.annotations.get(f"{api_group}/cluster-namespace")
                place = f"{namespace}/{name}" if namespace else name
                if owner := self._owners.get((api_group, place)):
                    return owner
        return None

    def close(self) -> None:
        self._management.close()

    def _group(self, census: Census, node_ids: Mapping[str, str]) -> Group:
        flavour, name, metadata = census.flavour, census.name, census.scalable.metadata
        min_size, max_size = bounds(flavour, name, metadata)
        instances = census.instances(node_ids)
        live = sum(each.state is not InstanceState.DELETING for each in instances)
        target = max(census.replicas, live)
        if census.halt:
            min_size = max_size = target
        elif census.is_rolling_out or self._ignores_marks(census):
            # Or the autoscaler would drain one node after another, only to be refused. Not
            # the target: to reach that minimum, it would order each failed unit again.
            min_size = max(min_size, min(live, max_size))
        self._warn_of_hazards(census)
        return Group(
            name=name,
            min_size=min_size,
            max_size=max_size,
            size_limit=target if census.halt else None,
            instances=tuple(instances),
            unfilled=target - live,
            failure=census.failure if target > live else None,
            options=self._discovery.options(flavour, name, metadata),
            revision=revision_of(census),
            handle=census,
        )

    def _warn_of_hazards(self, census: Census) -> None:
        warn = self.context.warn_once
        if census.halt:
            warn(f"{census.name} {census.halt}, so it neither grows nor shrinks")
        if self._ignores_marks(census):
            warn(_only_grows(census))
        for each in tied_with_marks(census):
            if each.status.node_name:
                warn(
                    f"{census.name} cannot shrink while its Machine {each.name} has failed, as "
                    "OpenShift might delete that one instead; delete it, or let the autoscaler"
                )

    def _has_machines(self, census: Census) -> bool:
        """An empty pool's provider says whether it will make any."""
        if census.kind != POOL or census.machines:
            return True
        before = self._served.get(census.name)
        if before and before.scalable.metadata.uid == census.scalable.metadata.uid:
            return True
        try:
            pool = self._catalogue.infrastructure(census.scalable)
            if text_at(pool, "status.infrastructureMachineKind"):
                return True
        except NotFound:
            if not census.machineless:
                return True  # like a deployment whose template is missing, which `describe` tells
        self.context.warn_once(
            f"{census.name} is not served: its provider makes no Machines, so none can be named "
            "for removal; use a MachineDeployment, or the cloud's own backend"
        )
        return False

    def _ignores_marks(self, census: Census) -> bool:
        kind = infrastructure_kind(census.scalable)
        return census.kind == POOL and kind not in self.settings.pools_honoring_marks

    def _remember(self, served: Mapping[str, Census]) -> None:
        self._served = served
        self._owners = {
            (census.flavour.group, f"{each.metadata.namespace}/{each.name}"): name
            for name, census in served.items()
            for each in census.machines
        }
        self._nodes.keep_only(served)
        self._cancelling.note(served.values())


def _only_grows(census: Census) -> str:
    return (
        f"{census.name} only grows, as the provider of {infrastructure_kind(census.scalable)} "
        "may pick the instance that goes; use a MachineDeployment or the cloud's own backend, or, "
        "if it deletes the marked Machine, add the kind to `pools_honoring_marks`"
    )
