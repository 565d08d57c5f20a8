"""Faults on the way between an SDK and a stand-in, for any cloud that speaks HTTP."""

import heapq
import itertools
import math
from dataclasses import dataclass, field

from tests.support.waiting import FakeClock

TIMEOUT = 20

FAULTS = (
    "429",
    "429 with Retry-After",
    "5xx before",
    "5xx after",
    "refused",
    "lost request",
    "lost reply",
    "slow",
    "hang",
    "hang, applied",
    "hang, applied late",
    "truncated",
    "not from the cloud",
    "misshapen",
    "pages loop",
    "pages never end",
)
KILLS = ("kill before", "kill after", "kill, applied late")


@dataclass
class Reply:
    status: int
    body: bytes
    headers: dict = field(default_factory=dict)


class NoReply(Exception):
    """Its argument is "refused", "reset" or "timeout"."""


class AlarmClock(FakeClock):
    def __init__(self):
        super().__init__()
        self.alarms, self._order = [], itertools.count()

    def after(self, seconds, action):
        heapq.heappush(self.alarms, (self._elapsed + seconds, next(self._order), action))

    def sleep(self, seconds):
        end = self._elapsed + seconds
        while self.alarms and self.alarms[0][0] <= end:
            self._elapsed, _, action = heapq.heappop(self.alarms)
            action()
        self._elapsed = end


@dataclass
class Front:
    """A fault for the requests of some kinds: once, after `skip` of them, or until a time."""

    fault: str
    kinds: tuple
    skip: int = 0
    until: float = math.inf
    share: float = 1.0


class Weather:
    def __init__(self, clock, random, note):
        self.clock, self.random, self.note = clock, random, note
        self.fronts = []
        self.killed = False
        self.last_fault = None

    def exchange(self, world, kind, apply, meanwhile):
        """Carry one request. `apply` makes the stand-in act on it, and returns its Reply."""
        if not self.killed:
            meanwhile()
        if self.killed:
            raise NoReply("refused")
        self.clock.sleep(0.05)
        fault = self._fault_for(kind)
        self.note(f"  {kind}: {fault or 'ok'}")
        try:
            return self._suffer(fault, world, kind, apply)
        finally:
            if not self.killed:
                meanwhile()
            self.last_fault = fault

    def _fault_for(self, kind):
        self.fronts = [front for front in self.fronts if front.until > self.clock.monotonic()]
        for front in self.fronts:
            if kind in front.kinds and self.random.random() < front.share:
                front.skip -= 1
                if front.skip < 0:
                    if front.until == math.inf:
                        self.fronts.remove(front)
                    return front.fault
        return None

    def _suffer(self, fault, world, kind, apply):
        random = self.random
        self.killed = fault in KILLS
        match fault:
            case None:
                return apply()
            case "429":
                return world.error(kind, 429)
            case "429 with Retry-After":
                return world.error(kind, 429, random.choice([1, 8, 45]))
            case "5xx before" | "5xx after":
                if fault == "5xx after":
                    apply()
                return world.error(kind, random.choice([500, 502, 503, 504]))
            case "refused":
                raise NoReply("refused")
            case "lost request" | "kill before":
                raise NoReply("reset")
            case "lost reply" | "kill after":
                apply()
                raise NoReply("reset")
            case "slow":
                wait, before = random.uniform(1, TIMEOUT - 1), random.choice([0, 1])
                self.clock.sleep(wait * before)
                reply = apply()
                self.clock.sleep(wait * (1 - before))
                return reply
            case "hang" | "hang, applied" | "hang, applied late":
                if fault == "hang, applied":
                    self.clock.after(random.uniform(0, TIMEOUT), apply)
                self.clock.sleep(TIMEOUT)
                if fault == "hang, applied late":
                    self._land_late(world, kind, apply)
                raise NoReply("timeout")
            case "kill, applied late":
                self._land_late(world, kind, apply)
                raise NoReply("reset")
            case "truncated":
                reply = apply()
                reply.body = reply.body[: random.randrange(len(reply.body) or 1)]
                return reply
            case "not from the cloud":
                return Reply(200, random.choice([b"", b"<html>Welcome</html>", b"{}", b"[1]"]))
            case "misshapen":
                return world.misshape(kind, apply())
            case _:
                return world.prolong(kind, apply(), looping=fault == "pages loop")

    def _land_late(self, world, kind, apply):
        if kind in world.writes:
            self.clock.after(self.random.uniform(0, world.writes[kind]), apply)
