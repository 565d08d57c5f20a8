"""Fault schedules and the safety property, through the SDK and the stand-in."""

from concurrent.futures import Executor

import pytest

from scalebridge.backend import Context
from scalebridge_hetzner import HetznerBackend
from tests.hetzner.cloud import CREATE, DELETE, LIST, THROTTLED, ApiError, Cloud, kind_of
from tests.hetzner.wire import connect, entry, group
from tests.hetzner.world import DOOMS, REFUSALS, HetznerWorld
from tests.support import defects
from tests.support.network import NoReply
from tests.support.safety import MAX, MIN, START, World, check_safety
from tests.support.schedule_runs import check_caught, check_schedules, play

ERRORS = {**REFUSALS, "throttled": THROTTLED, "server error": ApiError(503, "unavailable")}


class InOrder(Executor):
    def __init__(self, *_):
        pass

    def map(self, function, items):
        return [function(each) for each in items]


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setattr("scalebridge.backend.servers.backend.ThreadPoolExecutor", InOrder)


class OneGroup(World):
    faults = (*ERRORS, "start fails", "lost reply", "stock-out", "list fails")

    def __init__(self, clock):
        super().__init__(clock)
        self.cloud, self.losing = Cloud(clock), False
        self.cloud.add("a", START)

    def backend(self, clock):
        settings = entry(group(min=MIN, max=MAX), parallel_writes=3)
        return connect(self.answer, Context(clock=clock), settings)

    def answer(self, method, url, *rest):
        reply = self.cloud.answer(method, url, *rest)
        if self.losing and kind_of(method, url) in (CREATE, DELETE):
            self.losing = False
            raise NoReply("reset")
        return reply

    def machines(self):
        return {key: key for key in self.cloud.live("a")}

    def size(self):
        return len(self.machines())

    def raised(self):
        return len(self.cloud.bought)

    def progress(self):
        self.cloud.settle()

    def evict(self, provider_id):
        self.cloud.remove(self.cloud.live("a")[provider_id])

    def add(self):
        self.cloud.add("a")

    def inject(self, fault):
        if fault in ERRORS:
            for kind in (CREATE, DELETE):
                self.cloud.script[kind].append(ERRORS[fault])
        elif fault in DOOMS:
            self.cloud.dooms.append(DOOMS[fault])
        elif fault == "stock-out":
            self.cloud.stock["fsn1"] = 1
        elif fault == "list fails":
            self.cloud.script[LIST].append(ERRORS["server error"])
        else:
            self.losing = True

    def heal(self):
        self.losing = False
        for armed in (self.cloud.script, self.cloud.dooms, self.cloud.stock):
            armed.clear()


def test_no_machine_is_lost_and_nothing_is_bought_twice():
    check_safety(OneGroup, examples=3)


def test_fault_schedules():
    check_schedules(HetznerWorld, 6)


@pytest.mark.parametrize("seed", [pytest.param(700910, id="a history that claims a next page")])
def test_a_rare_schedule_holds(seed):
    assert not play(HetznerWorld, seed).world.leftovers()


def another_server_is_deleted(monkeypatch):
    delete = HetznerBackend.delete_server

    def careless(self, server):
        own = self.groups[server.tags[self.group_tag]]
        delete(self, next(iter(self.list_group_servers(own)), server))

    monkeypatch.setattr(HetznerBackend, "delete_server", careless)


@pytest.mark.parametrize(
    ("defect", "symptom", "seed"),
    [
        (another_server_is_deleted, "lost without being named", 1),
        (defects.no_record_before_the_ok_of_an_order, "an acknowledged order", 1),
    ],
)
def test_they_catch(monkeypatch, defect, symptom, seed):
    defect(monkeypatch)
    check_caught(HetznerWorld, symptom, seed)
