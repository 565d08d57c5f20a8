import pytest

from tests.support.cloud import Cloud
from tests.support.fleet import SteppedFleet


@pytest.fixture
def cloud(clock):
    """Group "a": three machines, bounds 0 to 8."""
    return Cloud(clock)


@pytest.fixture
def fleet(cloud):
    return SteppedFleet(cloud.backend())
