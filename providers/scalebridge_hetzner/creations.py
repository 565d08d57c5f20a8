"""What is known of servers that have not run yet, and so what state each server is in.

A server's status cannot tell: it is `off` on its way up, after a failed start, and once someone
has stopped it. And Hetzner may remove one whose creation fails.
"""

import math
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from scalebridge.backend import Clock, Failure, InstanceState, Server
from scalebridge_hetzner.faults import failure_of
from scalebridge_hetzner.labels import Subnet
from scalebridge_hetzner.models import Action, CloudServer, Created

# An older server is never taken for a failed creation, whatever its actions say.
_YOUNG_FOR = 3600.0
# Long enough for the autoscaler, which may list a group's instances only every two minutes.
_FAILURE_SHOWN_FOR = 600.0
# While its actions run, a server that a listing lacks is either too new for it or about to fail.
_AWAITED_FOR = 120.0
# A listing that says `off` may be a little older than the action that started the server.
_STATUS_LAG = 15.0
_HAS_RUN = frozenset({"running", "stopping", "migrating", "rebuilding"})
_POWER_COMMANDS = frozenset(
    f"{verb}_server" for verb in ("start", "stop", "shutdown", "reboot", "reset", "rebuild")
)


@dataclass(eq=False)
class Creation:
    server: CloudServer
    """As it was last listed, or else as it was accepted."""

    since: float
    seen_at: float

    pending: list[int] | None = None
    """Its running actions. None if they are not known, as when another process ordered it."""

    watched: bool = False
    """This process has known it since before it could start."""

    asked_at: float = -math.inf
    attached: bool = False
    explained: bool = False
    has_run: bool = False
    booting_until: float = -math.inf
    failure: Failure | None = None
    failed_at: float = math.inf

    def fail(self, failure: Failure, now: float) -> None:
        if not self.failure:
            self.failure, self.failed_at = failure, now

    def take(self, actions: Sequence[Action], now: float) -> None:
        """Enter what these actions say. Of those with one command, the last counts."""
        ended = {each.id for each in actions if each.status != "running"}
        ids = dict.fromkeys([*(self.pending or ()), *(each.id for each in actions)])
        for action in actions:
            if action.status == "success" and not self.has_run:
                finished = min(action.finished.timestamp(), now) if action.finished else now
                self.booting_until = max(self.booting_until, finished + _STATUS_LAG)
                self.attached |= action.command == "attach_to_network"
                self.has_run = action.command in _POWER_COMMANDS
        for action in {each.command: each for each in actions}.values():
            if action.status == "error":
                self.fail(failure_of(action), now)
        self.pending = [each for each in ids if each not in ended]

    def lacks_history(self) -> None:
        """It may be on its way up for a while yet, and may have run unless it was watched."""
        self.booting_until = max(self.booting_until, self.since + _AWAITED_FOR)
        self.has_run |= not self.watched

    def is_shown_unlisted(self, now: float) -> bool:
        if self.has_run:
            return False
        if self.failure:
            return now < self.failed_at + _FAILURE_SHOWN_FOR
        coming = bool(self.pending) and self.server.status != "deleting"
        return coming and now < self.seen_at + _AWAITED_FOR

    def awaits_start(self) -> bool:
        """Whether it was created powered off, to be attached to a subnet first."""
        return not (self.has_run or self.failure) and Subnet.of(self.server.labels) is not None

    def awaits_step(self) -> bool:
        return self.awaits_start() and self.pending == [] and not self.server.locked


class Creations:
    """Of one project. Its times are wall-clock ones, as they are compared with Hetzner's."""

    def __init__(self, clock: Clock) -> None:
        self.deleted: dict[int, float] = {}
        """When this process asked for each of its recent deletions."""

        self._clock = clock
        self._lock = threading.Lock()
        self._by_id: dict[int, Creation] = {}

    def accepted(self, reply: Created) -> None:
        now = self._clock.now()
        creation = Creation(reply.server, since=now, seen_at=now, asked_at=now, watched=True)
        creation.take([reply.action, *reply.next_actions], now)
        with self._lock:
            if (seen := self._by_id.get(reply.server.id)) and seen.has_run:
                return  # the reply was slower than the server
            self._by_id[reply.server.id] = creation

    def deleting(self, server_id: int) -> None:
        with self._lock:
            self.deleted[server_id] = self._clock.now()

    def kept(self, server_id: int) -> None:
        """Its deletion was refused, so its creation must still be seen through."""
        with self._lock:
            self.deleted.pop(server_id, None)

    def observe(self, listed: Collection[CloudServer]) -> None:
        now = self._clock.now()
        with self._lock:
            self._by_id = {k: c for k, c in self._by_id.items() if now < c.since + _YOUNG_FOR}
            self.deleted = {k: at for k, at in self.deleted.items() if now < at + _YOUNG_FOR}
            for server in listed:
                created = min(server.created.timestamp(), now)
                if server.id not in self._by_id and now < created + _YOUNG_FOR:
                    self._by_id[server.id] = Creation(server, since=created, seen_at=now)
                if creation := self._by_id.get(server.id):
                    creation.server, creation.seen_at = server, now
                    unattached = bool(Subnet.of(server.labels)) and not server.private_net
                    creation.watched |= unattached or server.status == "initializing"
                    if server.status in _HAS_RUN:
                        creation.has_run, creation.booting_until = True, -math.inf

    def open(self) -> list[Creation]:
        with self._lock:
            return [each for key, each in self._by_id.items() if key not in self.deleted]

    def servers(self, listed: Collection[CloudServer]) -> list[Server]:
        """Those listed, and those that the listing lacks as they are too new or have failed."""
        now, ids = self._clock.now(), {each.id for each in listed}
        servers = [self._listed(each, now) for each in listed]
        for each in self.open():
            if each.server.id not in ids and each.is_shown_unlisted(now):
                servers.append(_server(each.server, InstanceState.CREATING, each.failure))
        return servers

    def _listed(self, server: CloudServer, now: float) -> Server:
        status, creation = server.status, self._by_id.get(server.id)
        unproven = creation if creation and not creation.has_run else None
        if status == "deleting" and (
            server.id in self.deleted or not (unproven and unproven.failure)
        ):
            return _server(server, InstanceState.DELETING)
        if status == "initializing" or (unproven and status == "starting"):
            failure = unproven.failure if unproven and status == "initializing" else None
            return _server(server, InstanceState.CREATING, failure)
        if unproven and unproven.failure:
            return _server(server, InstanceState.CREATING, unproven.failure)
        on_its_way = creation and now < creation.booting_until
        if unproven and (unproven.pending != [] or unproven.awaits_start()):
            on_its_way = True
        if on_its_way and status in ("off", "starting"):
            return _server(server, InstanceState.CREATING)
        return _server(server, InstanceState.RUNNING, stopped=status == "off")


def _server(
    server: CloudServer,
    state: InstanceState,
    failure: Failure | None = None,
    *,
    stopped: bool = False,
) -> Server:
    return Server(
        name=server.name,
        tags=server.labels,
        provider_id=f"hcloud://{server.id}",
        state=state,
        stopped=stopped,
        failure=failure,
        created_at=server.created.timestamp(),
        handle=server,
    )
