import pytest

from tests.support.process import require


@pytest.fixture(autouse=True)
def _helm():
    require("helm")
