"""A fleet with no threads of its own: the test says when it polls, writes and ages."""

from contextlib import contextmanager

import pytest

from scalebridge.backend import NodeRef
from scalebridge.fleet.directory import STAND_IN_ANNOTATION
from scalebridge.fleet.fleet import Fleet, FleetSettings
from scalebridge.fleet.policy import Policy
from scalebridge.fleet.refusal import Refusal


def node_ref(provider_id, **fields):
    return NodeRef(provider_id=provider_id, name="some-node", **fields)


def stand_in_ref(provider_id, reason="create-error"):
    annotations = {STAND_IN_ANNOTATION: reason}
    return NodeRef(provider_id=provider_id, name=provider_id, annotations=annotations)


class SteppedFleet(Fleet):
    def __init__(self, *backends, policies=(), secret="", cluster=None, **settings):
        self.clock = backends[0].context.clock
        policies = [Policy.model_validate(policy) for policy in policies]
        super().__init__(
            backends,
            FleetSettings(policies=policies, **settings),
            clock=self.clock,
            cluster=cluster,
        )
        self.secrets.add(secret)
        self.poll()

    def poll(self):
        for poller in self.pollers.values():
            poller.poll()
            for tracked in poller.tracked.values():
                tracked.description.result()

    def write(self):
        """One attempt per group."""
        for poller in self.pollers.values():
            for tracked in poller.tracked.values():
                tracked.writer.step()

    def run(self, seconds, step=1.0):
        for _ in range(round(seconds / step)):
            self.write()
            self.poll()
            self.clock.sleep(step)
            self.tick()

    def sample(self, name, **labels):
        return self.metrics.registry.get_sample_value(name, labels)

    def target(self, group_id="a"):
        return self.group(group_id).target

    def failures(self, group_id="a"):
        return [entry.failure for entry in self.instances(group_id) if entry.failure]

    def placeholders(self, group_id="a"):
        return [entry.id for entry in self.group(group_id).placeholders]

    def order(self, delta, group_id="a"):
        """Growth whose caller has been told OK before anything was sent."""
        assert not self.grow(group_id, delta, "test").wait(0)

    def condemn(self, *provider_ids, group_id="a"):
        """A removal whose caller has been told OK before anything was sent."""
        self.remove(group_id, [node_ref(each) for each in provider_ids], "test").wait(0)


@contextmanager
def refusal(code, mentioning=""):
    with pytest.raises(Refusal) as caught:
        yield
    assert caught.value.code.name == code, caught.value
    assert mentioning in str(caught.value)
