"""The autoscaler's calls on a stepped fleet, each waiting for the cloud's answer."""

from scalebridge.backend import InstanceState
from tests.coreweave.cks import provider_id
from tests.support.fleet import node_ref


def increase(fleet, delta):
    _finish(fleet, fleet.grow("a", delta, "test"))


def delete(fleet, *names, **fields):
    nodes = [node_ref(provider_id(name), **fields) for name in names]
    _finish(fleet, fleet.remove("a", nodes, "test"))


def deleting(fleet):
    entries = fleet.instances("a")
    return {e.id.rpartition("/")[2] for e in entries if e.state is InstanceState.DELETING}


def _finish(fleet, admitted):
    fleet.write()
    assert admitted.wait(0)
    fleet.poll()
