"""The pytest suite, run as a backend's author runs it."""

import os
import signal
import subprocess
import sys

from tests.support.waiting import eventually

MODULE = """
import pathlib
import time

import pytest

from scalebridge.conformance.suite import BackendSuite, Subject

GROUP = {"name": "a", "min": 0, "max": 4, "boot": "0s", "resources": {"cpu": 1, "memory": "1Gi"}}
DELETES = pathlib.Path(__file__).with_name("deletes")


def before_delete(provider_id):
    first = not DELETES.exists()
    with DELETES.open("a") as file:
        print(provider_id, file=file)
    time.sleep(60 * first)


class TestIt(BackendSuite):
    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls):
        backend = {"type": "simulated", "groups": [GROUP]}
        return Subject(backend=backend, group="a", before_delete=before_delete)
"""


def test_ctrl_c_leaves_the_service_up_until_the_machines_are_back(tmp_path):
    (tmp_path / "test_it.py").write_text(MODULE)
    deletes = tmp_path / "deletes"
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'temp'}"]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as process:
        eventually(lambda: deletes.exists() and deletes.read_text(), 120)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        process.wait(60)
    assert len(set(deletes.read_text().split())) == 2
