"""Runs a cloud's stand-in in real time, with its machines joining a cluster."""

import threading
from contextlib import contextmanager

from tests.support.cluster import NODES


@contextmanager
def ticking(progress, cluster, resources, labels):
    """`progress` advances the cloud, and returns its running machines as {name: provider id}."""
    stopped = threading.Event()

    def run():
        nodes = set()
        while not stopped.wait(0.3):
            machines = progress()
            if cluster:
                for name in machines.keys() - nodes:
                    cluster.register(name, machines[name], resources, labels)
                for name in nodes - machines.keys():
                    cluster.delete(f"{NODES}/{name}")
                nodes = set(machines)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
