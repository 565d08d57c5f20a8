import pytest

from scalebridge.backend import Context
from scalebridge_aws.writer import Writer
from tests.aws.account import make_backend
from tests.aws.cloud import (
    ACTIVITIES,
    LIST,
    NO_STOCK,
    RESIZE,
    TERMINATE,
    Cloud,
    lost_reply,
    provider_id,
)
from tests.aws.wire import AwsError, Hangup, Raw, Server
from tests.support.safety import MAX, MIN, START, World, check_safety

WRITE_FAULTS = {
    "lost reply": lost_reply,
    "lost request": Hangup(),
    "internal error": AwsError("InternalFailure", status=500),
    "busy": AwsError("ScalingActivityInProgress"),
    "throttled": AwsError("Throttling"),
    "denied": AwsError("AccessDenied", status=403),
}


class AwsWorld(World):
    faults = (
        *WRITE_FAULTS,
        "half a batch",
        "read fails",
        "activities fail",
        "reads lag",
        "stock-out",
        "unlisted launch",
        "launch between reads",
    )

    def __init__(self, clock):
        super().__init__(clock)
        self.cloud = Cloud(clock)
        self.asg = self.cloud.add("a", START, low=MIN, high=MAX)
        self.server = Server(self.cloud)

    def backend(self):
        return make_backend(self.server.url, Context(clock=self.clock))

    def machines(self):
        return {provider_id(key): key for key in self.asg.live}

    def size(self):
        return self.asg.size

    def raised(self):
        return self.asg.raised

    # AWS has no guard against a change that reads hide, so the lag hides only our own writes.
    def progress(self):
        self.cloud.stale_until = 0
        self.asg.progress()

    def evict(self, provider_id):
        self.cloud.stale_until = 0
        self.asg.terminate(provider_id.rpartition("/")[2])
        self.asg.desired -= 1

    def add(self):
        self.cloud.stale_until = 0
        self.asg.desired += 1

    def launch(self, **how):
        if len(self.asg.live) < self.asg.desired:
            self.asg.launch("Pending", **how)

    def launch_after(self, carry_out):
        reply = carry_out()
        self.cloud.stale_until = 0
        self.launch()
        return reply

    def inject(self, fault):
        script = self.cloud.script
        if fault in WRITE_FAULTS:
            script[RESIZE].append(WRITE_FAULTS[fault])
            script[TERMINATE].append(WRITE_FAULTS[fault])
        elif fault == "half a batch":
            script[TERMINATE] += [None, WRITE_FAULTS["busy"]]
        elif fault == "read fails":
            script[LIST].append(Raw("<html>Bad gateway</html>"))
        elif fault == "activities fail":
            script[ACTIVITIES].append(WRITE_FAULTS["internal error"])
        elif fault == "reads lag":
            self.cloud.lag(4)
        elif fault == "stock-out":
            self.asg.refusal = NO_STOCK
        elif fault == "unlisted launch":
            self.launch(listed=False)
        else:
            script[ACTIVITIES].append(self.launch_after)

    def heal(self):
        self.cloud.script.clear()
        self.cloud.stale_until = 0
        self.asg.refusal = None

    def close(self):
        self.server.stop()


def test_no_machine_is_lost_and_no_write_leaves_the_bounds():
    check_safety(AwsWorld, examples=20)


def test_the_stand_in_punishes_a_size_written_too_low(monkeypatch):
    def reckless(self, group, count):
        self._set_desired(group, max(len(group.live) - 1, MIN))

    monkeypatch.setattr(Writer, "grow", reckless)
    with pytest.raises(AssertionError, match=r"i-0|>= 1"):
        check_safety(AwsWorld, examples=25, shrink=False)
