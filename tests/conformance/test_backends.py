"""Every built-in backend passes the suite that outside authors inherit."""

import pytest

from scalebridge.conformance.suite import BackendSuite, Subject
from tests.aws.rig import rig as aws_rig
from tests.azure.rig import rig as azure_rig
from tests.coreweave.rig import rig as coreweave_rig
from tests.gce.rig import rig as gce_rig
from tests.support.service import group, simulated

# Each class buys its machines once, so its tests must share a worker.
pytestmark = pytest.mark.xdist_group("backend suites")


class TestSimulated(BackendSuite):
    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls):
        return Subject(backend=simulated(group(boot="1s", hourly_price=1)), group="a")


class OnRig(BackendSuite):
    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls, tmp_path_factory):
        with cls.rig(tmp_path_factory.mktemp("rig")) as cloud:
            yield Subject(backend=cloud.settings, group=cloud.group, env=cloud.env)


class TestAws(OnRig):
    rig = aws_rig


class TestAzure(OnRig):
    rig = azure_rig


class TestGce(OnRig):
    rig = gce_rig


@pytest.mark.cluster
class TestCoreWeave(BackendSuite):
    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls, class_cluster, tmp_path_factory):
        def taint(provider_id):
            nodes = [n for n in class_cluster.nodes() if n["spec"]["providerID"] == provider_id]
            cloud.pool.taint(*(node["metadata"]["name"] for node in nodes))

        with coreweave_rig(tmp_path_factory.mktemp("rig"), class_cluster) as cloud:
            yield Subject(
                backend=cloud.settings,
                group=cloud.group,
                config={"kubernetes": class_cluster.settings},
                before_delete=taint,
            )
