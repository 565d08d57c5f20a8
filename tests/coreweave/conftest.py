import pytest

from tests.coreweave.cks import Pool, install_crd
from tests.coreweave.link import Link
from tests.support.chart import Rendering
from tests.support.fleet import SteppedFleet
from tests.support.process import require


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


@pytest.fixture(scope="session")
def chart_rules():
    require("helm")
    rendering = Rendering({"config": {"backends": [{"type": "coreweave"}]}})
    return rendering.one("ClusterRole", "scalebridge:kube-system")["rules"]


@pytest.fixture
def link(cluster, make_pool, chart_rules, tmp_path):
    return Link(cluster.with_rules(chart_rules, tmp_path))


@pytest.fixture
def start(link, clock):
    """`start(**settings)` gives a new fleet on a new backend, as after a restart."""
    return lambda policies=(), **settings: SteppedFleet(
        link.backend(clock, **settings), policies=policies
    )
