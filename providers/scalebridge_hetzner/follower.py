"""Sees creations through, a little at each poll: reads their actions, and takes the next step."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import TypeVar

from scalebridge.backend import (
    BackendError,
    Context,
    Failure,
    NotFound,
    OutOfCapacity,
    Rejected,
    Throttled,
    Unavailable,
)
from scalebridge_hetzner.api import Api
from scalebridge_hetzner.creations import Creation, Creations
from scalebridge_hetzner.faults import UNSUPPORTED
from scalebridge_hetzner.labels import CLUSTER_LABEL, Subnet
from scalebridge_hetzner.models import Action, CloudServer, Started
from scalebridge_hetzner.quota import Quota

T = TypeVar("T")

# For each poll, so that a large order neither delays it nor spends its share of requests.
_SECONDS, _ACTIONS, _SINGLE_READS, _SINGLE_READS_WHILE_BUILDING = 5.0, 100, 10, 2
_IDS_IN_A_REQUEST = _SMALLEST_PAGE = 25
_BUILDING, _WHILE_BUILDING = ("initializing", "starting"), 15.0
_FAILED_CREATE = ("create_server", "error", "server")


class Follower:
    def __init__(
        self, api: Api, quota: Quota, creations: Creations, cluster: str, context: Context
    ) -> None:
        self._api, self._quota, self._creations = api, quota, creations
        self._cluster, self._context, self._clock = cluster, context, context.clock
        self._deadline = 0.0

    def follow(self, listed: Collection[CloudServer]) -> None:
        """A failure here leaves the listing good, and the next poll tries again."""
        self._deadline, ids = self._clock.monotonic() + _SECONDS, {each.id for each in listed}
        ours = [
            each
            for each in sorted(self._creations.open(), key=attrgetter("asked_at"))
            if each.server.labels.get(CLUSTER_LABEL, self._cluster) == self._cluster
        ]
        present = [each for each in ours if each.server.id in ids]
        gone = [each for each in ours if each.server.id not in ids]
        off = [each for each in present if each.server.status == "off" and not each.has_run]
        try:
            self._read_actions([*gone, *filter(self._is_due, present)], ids)
            self._explain([c for c in gone if c.pending is None and not (c.has_run or c.explained)])
            for each in self._in_time([c for c in off if c.pending is None][:_SINGLE_READS]):
                self._read_history(each)
            if not self._context.read_only:
                for each in self._in_time(filter(Creation.awaits_step, off)):
                    self._take_step(each)
        except BackendError as error:
            self._context.log.warning("new servers could not be followed: %s", error)
        self._warn_of_flaws(present)

    def _in_time(self, items: Iterable[T]) -> Iterator[T]:
        """The first always, or slow replies to what comes earlier would hold it up for good."""
        for number, each in enumerate(items):
            if number and self._clock.monotonic() >= self._deadline:
                return
            yield each

    def _is_due(self, creation: Creation) -> bool:
        building = creation.server.status in _BUILDING
        return not building or self._clock.now() >= creation.asked_at + _WHILE_BUILDING

    def _read_actions(self, creations: Sequence[Creation], listed: Collection[int]) -> None:
        owners: dict[int, Creation] = {}
        for each in creations:
            building = each.server.status == "initializing" and each.server.id in listed
            if each.pending and not each.failure and len(owners) < _ACTIONS:
                # The others wait for the first, which creates the server.
                owners |= dict.fromkeys(each.pending[: 1 if building else None], each)
        found = self._read_together(list(owners))
        missing = {key: each for key, each in owners.items() if key not in found}
        for action_id in self._in_time(_worth_a_request(missing, listed)):
            try:
                found[action_id] = self._api.get(f"/actions/{action_id}", Started).action
            except UNSUPPORTED:
                owners[action_id].pending = None
        for each in dict.fromkeys(owners.values()):
            if actions := [found[key] for key in each.pending or () if key in found]:
                self._take(each, actions)
        for each in missing.values():
            if each.has_run:
                each.pending = []  # the rest could only lead to a warning

    def _read_together(self, ids: Sequence[int]) -> dict[int, Action]:
        found: dict[int, Action] = {}
        with suppress(*UNSUPPORTED, Unavailable):
            for start in range(0, len(ids), _IDS_IN_A_REQUEST):
                query = {"id": ids[start : start + _IDS_IN_A_REQUEST]}
                found |= {each.id: each for each in self._api.page("/actions", Action, query)[0]}
        return found

    def _explain(self, vanished: Sequence[Creation]) -> None:
        """A removed server's own actions cannot be listed, but the project's failed ones can."""
        if not vanished:
            return
        failed: list[Action] = []
        with suppress(*UNSUPPORTED):
            query = {"status": "error", "sort": "id:desc"}
            failed, _ = self._api.page("/servers/actions", Action, query)
        causes = {
            resource.id: action
            for action in failed
            for resource in action.resources
            if (action.command, action.status, resource.type) == _FAILED_CREATE
        }
        for each in vanished:
            each.explained = True
            if cause := causes.get(each.server.id):
                self._take(each, [cause])

    def _read_history(self, creation: Creation, *, for_write: bool = False) -> bool:
        """Returns whether it could be read. One that is garbled must not hold up the others."""
        path = f"/servers/{creation.server.id}/actions"
        try:
            actions, more = self._api.page(path, Action, {}, for_write=for_write)
        except UNSUPPORTED:
            actions, more = [], None
        if more and len(actions) < _SMALLEST_PAGE:
            self._context.log.warning("GET %s: a short page has a next one", path)
            creation.asked_at = self._clock.now()
            return False
        if not actions:
            creation.lacks_history()
        elif more or not any(each.command == "create_server" for each in actions):
            creation.has_run = True  # only the whole history can show that it has not
        self._take(creation, sorted(actions, key=attrgetter("id")))
        if creation.has_run:
            creation.failure = None
        return True

    def _take(self, creation: Creation, actions: Sequence[Action]) -> None:
        creation.asked_at = now = self._clock.now()
        creation.take(actions, now)

    def _warn_of_flaws(self, creations: Sequence[Creation]) -> None:
        for each in creations:
            if each.has_run and (failure := each.failure):
                self._context.warn_once(
                    f"server {each.server.name} has started, but not as it was ordered "
                    f"({failure.code}: {failure.message}); check its network and firewalls"
                )

    def _take_step(self, creation: Creation) -> None:
        """A create cannot name a subnet, so the server is attached afterwards, and then started."""
        server, subnet = creation.server, Subnet.of(creation.server.labels)
        if not subnet:
            return
        self._quota.admit_write()
        attached = creation.attached or any(n.network == subnet.network for n in server.private_net)
        # Another process may have started it, and someone may have stopped it since.
        if attached and not (
            self._read_history(creation, for_write=True) and creation.awaits_step()
        ):
            return
        command, body = ("poweron", None) if attached else ("attach_to_network", subnet._asdict())
        try:
            reply = self._api.write(
                "POST", f"/servers/{server.id}/actions/{command}", Started, body
            )
        except Throttled:
            raise
        except BackendError as error:
            creation.pending = None  # its history will tell what has happened
            full = isinstance(error, OutOfCapacity)
            refused = isinstance(error, Rejected | NotFound)
            if full or (refused and error.code != "server_already_attached"):
                failure = Failure(code=error.code, message=str(error), out_of_capacity=full)
                creation.fail(failure, self._clock.now())
            else:
                self._context.log.warning("server %s is not started yet: %s", server.name, error)
        else:
            self._take(creation, [reply.action])


def _worth_a_request(actions: Mapping[int, Creation], listed: Collection[int]) -> list[int]:
    """Most polls tell by the listing alone how a server that is being built gets on."""
    urgent: list[int] = []
    others: list[int] = []
    for key, each in actions.items():
        if not each.has_run:
            building = each.server.status in _BUILDING and each.server.id in listed
            (others if building else urgent).append(key)
    return (urgent + others[:_SINGLE_READS_WHILE_BUILDING])[:_SINGLE_READS]
