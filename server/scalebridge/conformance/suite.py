"""The contract checks as a pytest suite, for a backend's author to inherit.

    class TestMyCloud(BackendSuite):
        @pytest.fixture(scope="class")
        @classmethod
        def subject(cls):
            return Subject(backend={"type": "mycloud", "region": "test"}, group="small")

It runs the real `scalebridge serve` with that backend, buys up to four machines in the group,
and gives them back.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import yaml

from scalebridge.conformance.check import Result
from scalebridge.conformance.purchase import Permission
from scalebridge.conformance.report import explain
from scalebridge.conformance.runner import NAMES, Unreachable, await_server, on_stop, run_checks
from scalebridge.conformance.server import Server, open_channel

__all__ = ["BackendSuite", "Subject"]

_START_TIMEOUT = 90


@dataclass(frozen=True, kw_only=True)
class Subject:
    backend: Mapping[str, object]
    """Its entry in `backends:`."""

    group: str
    """The id of a group, best empty, with room for two machines."""

    config: Mapping[str, object] = field(default_factory=dict)
    """Other top-level keys, such as `kubernetes`."""

    env: Mapping[str, str] = field(default_factory=dict)
    boot_timeout: float = 120

    before_delete: Callable[[str], None] = lambda provider_id: None
    """Called with a provider id, to do what the autoscaler would do to its Node first."""


class BackendSuite:
    """Subclass it with a class-scoped fixture named `subject` that gives a `Subject`."""

    @pytest.fixture(scope="class")
    @classmethod
    def contract_results(
        cls, subject: Subject, tmp_path_factory: pytest.TempPathFactory
    ) -> dict[str, Result]:
        results: dict[str, Result] = {}
        permission = Permission(
            group_id=subject.group,
            boot_timeout=subject.boot_timeout,
            before_delete=subject.before_delete,
        )
        directory = tmp_path_factory.mktemp("scalebridge")
        with on_stop(signal.default_int_handler), _serve(subject, directory) as server:
            run_checks(server, permission, lambda result: results.update({result.name: result}))
        return results

    @pytest.mark.parametrize("check", NAMES)
    def test_contract(self, check: str, contract_results: dict[str, Result]) -> None:
        result = contract_results[check]
        if result.status == "skipped":
            pytest.skip(explain(result)[0])
        if result.status == "failed":
            pytest.fail("\n".join(explain(result)), pytrace=False)


@contextmanager
def _serve(subject: Subject, directory: Path) -> Iterator[Server]:
    config, log = directory / "config.yaml", directory / "scalebridge.log"
    ports = {"listen": "127.0.0.1:0", "admin_listen": "127.0.0.1:0"}
    config.write_text(
        yaml.safe_dump({**subject.config, **ports, "backends": [dict(subject.backend)]})
    )
    command = [sys.executable, "-m", "scalebridge", "serve", f"--config={config}"]
    with log.open("wb") as output:
        # Ctrl-C reaches the whole process group, and the service must outlive it to take back
        # what was bought.
        process = subprocess.Popen(
            command, stderr=output, env={**os.environ, **subject.env}, start_new_session=True
        )
    try:
        with open_channel(_address(process, log)) as channel:
            await_server(server := Server(channel), _START_TIMEOUT)
            yield server
    except Unreachable:
        pytest.fail(f"scalebridge did not start:\n{log.read_text()[-4000:]}", pytrace=False)
    finally:
        # Not a kill: a removal may have been acknowledged and not sent yet.
        process.terminate()
        process.wait()
        print(log.read_text())  # pytest shows it beside a failure


def _address(process: subprocess.Popen[bytes], log: Path) -> str:
    deadline = time.monotonic() + _START_TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        for line in log.read_text().split("\n")[:-1]:
            if line.startswith("{") and (event := json.loads(line))["event"] == "listening":
                return str(event["address"])
        time.sleep(0.05)
    raise Unreachable
