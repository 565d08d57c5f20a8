"""The safety property, through the real SDK and the stand-in."""

from functools import partial

import pytest

from scalebridge.backend import Context
from scalebridge_azure import AzureBackend, AzureSettings
from scalebridge_azure.writer import Writer
from tests.azure.standin.arm import DELETE, OPERATION, SET, SETS, VMS, Azure
from tests.azure.standin.web import error, lose_reply, lose_request
from tests.support.safety import MAX, MIN, START, World, check_safety

REPLIES = {
    "lost reply": lose_reply,
    "lost request": lose_request,
    "conflict": error(409, "Conflict"),
    "throttled": error(429, "TooManyRequests", Retry_After=8),
    "rejected": error(403, "AuthorizationFailed"),
    "server error": error(500, "InternalServerError"),
}
READS = {"set list fails": SETS, "set fails": SET, "VMs fail": VMS, "operation fails": OPERATION}
MOODS = {
    "stock-out": {"stock": 0, "after_shortage": "keeps capacity"},
    "stock-out, rolled back": {"stock": 0, "after_shortage": "rolls back"},
    "stock-out, failed VMs": {"stock": 0, "after_shortage": "leaves failed VMs"},
    "no quota": {"quota": 0},
    "capacity lags": {"capacity_lags": True},
    "deletions fail": {"delete_error": "InternalExecutionError"},
}


class AzureWorld(World):
    faults = (*REPLIES, *READS, *MOODS, "VMs start", "VM list lags")

    def __init__(self, tls, flexible, clock):
        super().__init__(clock)
        self.azure = Azure(clock, *tls)
        self.azure.page_size = 100
        self.set = self.azure.add_set(
            self.group_id, START, bounds=(MIN, MAX), flexible=flexible, reuses_ids=not flexible
        )
        self.azure.fail("GET", "", self._catch_up, times=float("inf"))
        self.list_lags_until = 0

    def _catch_up(self, request, handle):
        if self.clock.monotonic() >= self.list_lags_until:
            self.set.frozen_vms = None
        return handle(request)

    def backend(self):
        settings = AzureSettings.model_validate(self.azure.settings())
        return AzureBackend(settings, Context(clock=self.clock))

    def machines(self):
        return {self.set.provider_id(vm): vm.uid for vm in self.set.live}

    def size(self):
        return self.set.capacity

    def raised(self):
        return self.set.raised

    def progress(self):
        self.set.finish()
        self.set.uncounted = 0

    def evict(self, provider_id):
        self.set.frozen_vms = None
        self.set.evict(self.set.vms[provider_id.rpartition("/")[2]])
        self.set.uncounted = 0

    def add(self):
        self.set.resize(self.set.capacity + 1)

    def inject(self, fault):
        if fault in REPLIES:
            self._arm("PATCH", SET, REPLIES[fault])
            self._arm("POST", DELETE, REPLIES[fault])
        elif fault in READS:
            self._arm("GET", READS[fault], error(500, "InternalServerError"))
        elif fault in MOODS:
            vars(self.set).update(MOODS[fault])
        elif fault == "VM list lags":
            self.set.freeze_vm_list()
            self.list_lags_until = self.clock.monotonic() + 4
        elif self.set.running():
            self.set.start_vms()

    def _arm(self, *fault):
        self.azure.fail(*fault)
        self.azure.faults.insert(0, self.azure.faults.pop())

    def heal(self):
        del self.azure.faults[:-1]
        vars(self.set).update(stock=None, quota=None, capacity_lags=False)
        vars(self.set).update(frozen_vms=None, delete_error=None)

    def close(self):
        self.azure.close()


@pytest.mark.parametrize("flexible", [False, True], ids=["uniform", "flexible"])
def test_no_vm_is_lost_and_none_is_bought_twice(tls, flexible):
    check_safety(partial(AzureWorld, tls, flexible), examples=10, shrink=False)


def test_the_property_catches_a_capacity_written_too_low(tls, monkeypatch):
    monkeypatch.setattr(Writer, "grow", lambda self, basis, _: self._resize(basis, 1, growth=True))
    with pytest.raises(AssertionError):
        check_safety(partial(AzureWorld, tls, False), examples=10, shrink=False)
