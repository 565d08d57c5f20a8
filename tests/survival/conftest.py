import pytest

from tests.survival.clouds import AwsCloud, AzureCloud


@pytest.fixture(autouse=True)
def always_sealed(sealed):
    pass


@pytest.fixture
def clouds(tmp_path):
    with AzureCloud(tmp_path) as azure, AwsCloud() as aws:
        yield azure, aws
