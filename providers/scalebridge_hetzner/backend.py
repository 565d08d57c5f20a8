"""The backend: servers are listed, created, deleted and described."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import SecretStr

from scalebridge.backend import (
    BackendError,
    Context,
    Group,
    Machine,
    NewServer,
    NotFound,
    OutcomeUnknown,
    Rejected,
    Server,
    ServerBackend,
    SettingsError,
)
from scalebridge_hetzner.api import Api
from scalebridge_hetzner.catalogue import FOR_ORDERS, Catalogue
from scalebridge_hetzner.creations import Creations
from scalebridge_hetzner.follower import Follower
from scalebridge_hetzner.in_tree import in_tree_groups
from scalebridge_hetzner.labels import CLUSTER_LABEL, GROUP_LABEL, Subnet
from scalebridge_hetzner.listing import Listing
from scalebridge_hetzner.models import CloudServer, Created, Model
from scalebridge_hetzner.quota import Quota
from scalebridge_hetzner.settings import HetznerGroup, HetznerSettings, check_endpoint, check_token
from scalebridge_hetzner.template import Templates

T = TypeVar("T")

USER_DATA_LIMIT = 32 << 10
PLACEMENT_GROUP_SIZE = 10
_SLOW_POLLS = 60.0


class HetznerBackend(ServerBackend[HetznerSettings]):
    settings_class = HetznerSettings
    group_tag, cluster_tag = GROUP_LABEL, CLUSTER_LABEL
    gpu_label = "hcloud/gpu-node"
    description_life = 0.0  # the catalogue keeps each part for as long as suits it

    def __init__(self, settings: HetznerSettings, context: Context) -> None:
        token = settings.token or _variable("TOKEN", lambda text: check_token(SecretStr(text)))
        if not token:
            raise SettingsError("give the project's API token here or in HCLOUD_TOKEN", key="token")
        endpoint = settings.endpoint or _variable("ENDPOINT", check_endpoint)
        context.hide(secret := token.get_secret_value())
        self._groups = {
            each.name: each
            for each in (*settings.groups, *in_tree_groups(settings, os.environ, context))
        }
        super().__init__(settings, context)
        self._check_groups()

        # A reload must neither forget a failed creation nor get a new share of requests.
        project = hashlib.sha256(f"{endpoint} {secret}".encode()).hexdigest()
        fresh = Quota(context.clock), Creations(context.clock)
        shared: tuple[Quota, Creations] = context.shared.setdefault(project, fresh)
        self._quota, self._creations = shared
        self.api = api = Api(secret, endpoint, self._quota, context.clock)
        self._catalogue = Catalogue(api, context)
        self._templates = Templates(self._catalogue, settings, context)
        self._follower = Follower(api, self._quota, self._creations, settings.cluster, context)
        self._listing = Listing(api, GROUP_LABEL, for_write=False)
        self._group_listings = {
            name: Listing(api, f"{GROUP_LABEL}={name}", for_write=True) for name in self._groups
        }

    def configured_groups(self) -> Sequence[HetznerGroup]:
        return list(self._groups.values())

    def list_servers(self) -> list[Server]:
        before = self._quota.spent_on_polls
        try:
            listed = self._read(self._listing)
            self._follower.follow(listed)
        finally:
            self.least_poll_interval = self._quota.poll_pause(self._quota.spent_on_polls - before)
        self._advise(listed)
        return self._creations.servers(listed)

    def list_group_servers(self, group: HetznerGroup) -> list[Server]:
        self._quota.admit_write()
        return self._creations.servers(self._read(self._group_listings[group.name]))

    def create_server(self, group: HetznerGroup, server: NewServer) -> None:
        if problem := _size_problem(server.user_data):
            raise Rejected(problem, code="UserDataTooLarge")
        try:
            reply = self.api.write("POST", "/servers", Created, self._order(group, server))
        except NotFound as error:  # an image or a network, where the core would think of the group
            raise Rejected(str(error), code=error.code) from None
        except Rejected as error:
            if error.code != "uniqueness_error":
                raise
        else:
            self._creations.accepted(reply)

    def delete_server(self, server: Server) -> None:
        self._creations.deleting(server.handle.id)
        try:
            self.api.write("DELETE", f"/servers/{server.handle.id}", Model)
        except BackendError as error:
            if not isinstance(error, NotFound | OutcomeUnknown):
                self._creations.kept(server.handle.id)
            raise

    def describe_server(self, group: HetznerGroup) -> Machine:
        return self._templates.describe(group, self.user_data_of(group))

    def list_groups(self) -> list[Group]:
        return [self._within_placement_group(each) for each in super().list_groups()]

    def read_group(self, name: str) -> Group:
        return self._within_placement_group(super().read_group(name))

    def close(self) -> None:
        self.api.session.close()

    def _read(self, listing: Listing) -> list[CloudServer]:
        listed = listing.read(self._creations.deleted)
        self._creations.observe(listed)
        return listed

    def _order(self, group: HetznerGroup, server: NewServer) -> dict[str, Any]:
        server_type = self._catalogue.server_type(group.server_type)
        references = self._catalogue.references(group, FOR_ORDERS)
        network, labels = references.network, {**group.server_labels, **server.tags}
        if network and group.subnet:
            labels |= Subnet(network, group.subnet).label()
        optional = {
            "user_data": server.user_data,
            "networks": [network] if network and not group.subnet else None,
            "firewalls": [{"firewall": each} for each in references.firewalls],
            "ssh_keys": references.ssh_keys,
            "placement_group": references.placement_group,
        }
        return {
            "name": server.name,
            "server_type": server_type.name,
            "location": group.location,
            "image": self._catalogue.image(group, server_type, FOR_ORDERS),
            "labels": labels,
            "start_after_create": not group.subnet,
            "public_net": {"enable_ipv4": group.public_ipv4, "enable_ipv6": group.public_ipv6},
            **{key: value for key, value in optional.items() if value},
        }

    def _within_placement_group(self, group: Group) -> Group:
        if not (reference := self._groups[group.name].placement_group):
            return group
        # Servers from before the group had it take no place there.
        places = [each.handle.handle.placement_group for each in group.instances]
        outside = sum(not (each and each.is_called(reference)) for each in places)
        return replace(group, size_limit=PLACEMENT_GROUP_SIZE + outside)

    def _check_groups(self) -> None:
        sharing: dict[str | None, list[HetznerGroup]] = {}
        for index, group in enumerate(self._groups.values()):
            sharing.setdefault(group.placement_group, []).append(group)
            if problem := _size_problem(self.user_data_of(group)):
                key = f"groups.{index}.user_data{'_file' * bool(group.user_data_file)}"
                key = key if index < len(self.settings.groups) else "nodes"
                raise SettingsError(f"group {group.name}: {problem}", key=key)
        for name, groups in sharing.items():
            if name and len(groups) > 1 and sum(g.max for g in groups) > PLACEMENT_GROUP_SIZE:
                self.context.warn_once(
                    f"placement group {name} holds {PLACEMENT_GROUP_SIZE} servers, which is less "
                    f"than the maxima of {', '.join(each.name for each in groups)} together"
                )

    def _advise(self, listed: Sequence[CloudServer]) -> None:
        warn, cluster = self.context.warn_once, self.settings.cluster
        for server in listed:
            ours = server.labels.get(CLUSTER_LABEL, cluster) == cluster
            if server.protection.delete and ours and server.labels.get(GROUP_LABEL) in self._groups:
                warn(
                    f"server {server.name} has delete protection, so the autoscaler may drain its "
                    "node and then fail to remove it; turn that off, or annotate the node with "
                    "cluster-autoscaler.kubernetes.io/scale-down-disabled=true"
                )
        if self._quota.is_scarce():
            warn(
                "under a third of the project's hourly requests are left, so polls and writes are "
                "slowed; find the client that spends them, or ask Hetzner for a higher limit"
            )
        if self._quota.time_for(self._listing.pages) > _SLOW_POLLS:
            warn(
                "the project has so many servers that its request limit allows less than one poll "
                "a minute; ask Hetzner for a higher limit, or give each cluster its own project"
            )


def _variable(name: str, check: Callable[[str], T]) -> T | None:
    text = os.environ.get(f"HCLOUD_{name}")
    try:
        return check(text) if text else None
    except ValueError as error:
        raise SettingsError(f"HCLOUD_{name}: {error}", key=name.lower()) from None


def _size_problem(user_data: str) -> str:
    if (size := len(user_data.encode(errors="replace"))) <= USER_DATA_LIMIT:
        return ""
    return (
        f"the user data has {size:,} bytes, and Hetzner takes {USER_DATA_LIMIT:,}; "
        "move a part of it into the image"
    )
