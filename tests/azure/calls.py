"""Calling a backend as the core does: every write follows a fresh read."""

from scalebridge.backend import UnreadableGroup

TAG = "k8s.io_cluster-autoscaler_node-template_"


def listing(backend):
    return {group.name: group for group in backend.list_groups()}


def polled(backend, name="pool"):
    group = listing(backend)[name]
    assert not isinstance(group, UnreadableGroup), group.error
    return group


def later(backend, seconds, name="pool"):
    backend.context.clock.sleep(seconds)
    return polled(backend, name)


def states(group):
    return [instance.state.value for instance in group.instances]


def machine(backend, name="pool"):
    return backend.describe(polled(backend, name))


def grow(backend, count, name="pool"):
    backend.grow(backend.read_group(name), count, "request")


def cancel(backend, count, name="pool"):
    backend.cancel(backend.read_group(name), count, "request")


def remove(backend, *positions, name="pool"):
    group = backend.read_group(name)
    backend.remove(group, [group.instances[position] for position in positions], "request")
