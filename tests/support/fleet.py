"""A fleet with no threads of its own: the test says when it polls, writes and ages."""

from contextlib import contextmanager

import pytest

from scalebridge.backend import NodeRef
from scalebridge.fleet.api import FAKE_NODE_ANNOTATION, Fleet
from scalebridge.fleet.doctor.advice import Advice
from scalebridge.fleet.model.refusal import Refusal
from scalebridge.fleet.observability.secrets import Secrets
from scalebridge.fleet.purchasing.budget import Budget
from scalebridge.fleet.reports.gauges import Gauges
from scalebridge.fleet.runtime import FleetSettings, Runtime
from scalebridge.fleet.templates.policy import Policy
from tests.support.journal import MemoryStore


def node_ref(provider_id, **fields):
    return NodeRef(provider_id=provider_id, name="some-node", **fields)


def fake_node_ref(provider_id, reason="create-error"):
    annotations = {FAKE_NODE_ANNOTATION: reason}
    return NodeRef(provider_id=provider_id, name=provider_id, annotations=annotations)


def _settings(policies=(), budgets=(), **settings):
    return FleetSettings(
        policies=[Policy.model_validate(each) for each in policies],
        budgets=[Budget.model_validate({"name": "cap", **each}) for each in budgets],
        **settings,
    )


class SteppedFleet(Fleet):
    """Give a second one the first one's `store` for a restart, or for another replica."""

    def __init__(self, *backends, store=None, secret="", cluster=None, **settings):
        self.clock = backends[0].context.clock
        self.store = store or MemoryStore()
        runtime = Runtime(
            backends,
            _settings(**settings),
            clock=self.clock,
            secrets=Secrets(),
            cluster=cluster,
            store=self.store,
        )
        super().__init__(runtime)
        runtime.secrets.add(secret)
        runtime.env.journal.open()
        self.metrics.registry.register(Gauges(runtime))
        self._advice = Advice(self)
        self.poll()

    def reload(self, *backends, **settings):
        self.runtime.configure(backends, _settings(**settings))

    def group_for_node(self, node):
        """Every test also holds the servicer's short cut to the same answers."""
        known = self.group_of_known_node(node.provider_id, node.name)
        try:
            view = super().group_for_node(node)
        except Refusal:
            assert known is None
            raise
        assert known is None or known is view
        return view

    def called(self):
        """As the server notes of every call."""
        self.runtime.env.last_call_at = self.clock.monotonic()

    def poll(self):
        for poller in self.runtime.all_pollers():
            # One at a time, or which group's description starts a shared look-up is chance.
            poller.describer._pool._max_workers = 1
            poller.poll()
            for asked in poller.describer.asked.values():
                asked.job.result()
        self.runtime.review()

    def write(self):
        """One attempt per group."""
        self.runtime.recorder.step()
        for group in self.registry.owned.values():
            self.runtime.sender.attempt(group, group.backend)

    def tick(self):
        self.runtime.recorder.step()
        self.runtime.tick()
        self._advice.step()

    def close(self):
        for poller in self.runtime.all_pollers():
            poller.stop()
            poller.backend.close()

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
        return [each.provider_id(group_id) for each in self.group(group_id).placeholders]

    def order(self, delta, group_id="a"):
        """Growth whose caller has been told OK before anything was sent."""
        assert not self.grow(group_id, delta, "test").wait(0)

    def delete(self, *provider_ids, group_id="a"):
        """A removal whose caller has been told OK before anything was sent."""
        self.remove(group_id, [node_ref(each) for each in provider_ids], "test").wait(0)


@contextmanager
def refusal(code, mentioning=""):
    with pytest.raises(Refusal) as caught:
        yield
    assert caught.value.code.name == code, caught.value
    assert mentioning in str(caught.value)
