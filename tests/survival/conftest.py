import os

import pytest

from tests.survival.clouds import AwsCloud, AzureCloud

_CLOUD_VARIABLES = ("ARM_", "AWS_", "AZURE_", "GOOGLE_", "HOSTED_", "IDENTITY_", "MSI_", "LOCATION")


@pytest.fixture(autouse=True)
def sealed(monkeypatch, loopback_only):
    """Keep a developer's own cloud settings from the processes that these tests start."""
    for name in list(os.environ):
        if name.startswith(_CLOUD_VARIABLES) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def clouds(tmp_path):
    with AzureCloud(tmp_path) as azure, AwsCloud() as aws:
        yield azure, aws
