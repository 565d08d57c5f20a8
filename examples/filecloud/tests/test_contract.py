import pytest

from scalebridge.conformance.suite import BackendSuite, Subject


class TestFileCloud(BackendSuite):
    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls, tmp_path_factory):
        root = tmp_path_factory.mktemp("cloud")
        (root / "small").mkdir()
        return Subject(backend={"type": "filecloud", "root": str(root)}, group="small")
