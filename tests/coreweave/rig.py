"""One empty pool with a running controller, for scenarios that span clouds."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

from tests.coreweave.cks import Pool, install_crd


@contextmanager
def rig(directory, cluster=None, **pool_options):
    """The service needs `kubernetes=cluster.settings`. A node has 192 cpus.

    There is no `hang`, since this cloud is the API server that everything else uses.
    """
    if cluster is None:
        raise ValueError("CoreWeave's stand-in lives on the API server; pass `cluster`")
    install_crd(cluster.api)
    labels = {"cloud": "coreweave"}
    pool = Pool(cluster, "coreweave-pool", maxNodes=5, nodeLabels=labels, **pool_options)
    stopped, crashes = threading.Event(), []

    def control():
        try:
            while not stopped.wait(0.3):
                pool.reconcile()
        except Exception as error:
            crashes.append(error)

    thread = threading.Thread(target=control, name="coreweave controller", daemon=True)
    thread.start()
    try:
        yield SimpleNamespace(settings={"type": "coreweave"}, env={}, group=pool.name, pool=pool)
    finally:
        stopped.set()
        thread.join()
        pool.delete()
    if crashes:
        raise crashes[0]
