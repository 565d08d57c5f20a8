import pytest

from tests.coreweave.cks import Pool, install_crd
from tests.coreweave.link import Link
from tests.support.fleet import SteppedFleet


@pytest.fixture
def make_pool(cluster):
    install_crd(cluster.api)
    pools = []

    def make(*args, **options):
        pools.append(Pool(cluster, *args, **options))
        return pools[-1]

    yield make
    for pool in pools:
        pool.delete()


@pytest.fixture
def link(cluster, make_pool):
    return Link(cluster.api)


@pytest.fixture
def start(link, clock):
    """`start(**settings)` gives a new fleet on a new backend, as after a restart."""
    return lambda policies=(), **settings: SteppedFleet(
        link.backend(clock, **settings), policies=policies
    )
