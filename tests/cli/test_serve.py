import socket
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest
import yaml
from google.protobuf import descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from scalebridge.backend import loading
from tests.support.client import SERVICE, refused
from tests.support.service import SCALEBRIDGE, group, simulated
from tests.support.waiting import eventually

PLUGIN = """
from pydantic import SecretStr
from scalebridge.backend import Group, Rejected, Settings
from scalebridge_simulated import SimulatedBackend

class Leaky(SimulatedBackend):
    class settings_class(SimulatedBackend.settings_class):
        token: SecretStr

    def grow(self, group, count, request_id):
        token = self.settings.token.get_secret_value()
        self.context.log.warning("sent %s\\nforged line \\x1b[2J", token)
        raise Rejected(f"bad token {token}")

class Buggy(SimulatedBackend):
    def __init__(self, settings, context):
        raise KeyError("oops")
"""


@pytest.fixture
def plugins(tmp_path):
    """The environment in which three outside backends are installed."""
    (tmp_path / "leaky.py").write_text(PLUGIN)
    info = tmp_path / "leaky-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: leaky\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[scalebridge.backends]\nleaky = leaky:Leaky\nbroken = no_such_module:Backend\n"
        "buggy = leaky:Buggy\n"
    )
    return {"PYTHONPATH": str(tmp_path), "TOKEN": "hunter2/x"}


@pytest.fixture
def fail_to_start(tmp_path):
    def run(*backends, env=None, **config):
        addresses = {"listen": "127.0.0.1:0", "admin_listen": "127.0.0.1:0"}
        path = tmp_path / "config.yaml"
        backends = list(backends) or [simulated(group())]
        path.write_text(yaml.safe_dump({**addresses, "backends": backends, **config}))
        command = [*SCALEBRIDGE, "serve", "--config", path]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60, env=env)
        assert "Traceback" not in result.stderr
        return result.returncode, result.stderr

    return run


def test_health_reflection_and_metrics(serve):
    service = serve(simulated(group(size=2)))
    channel = service.client.channel
    health = health_pb2_grpc.HealthStub(channel)
    for name in ("", SERVICE.full_name):
        reply = health.Check(health_pb2.HealthCheckRequest(service=name), timeout=5)
        assert reply.status == reply.SERVING

    database = ProtoReflectionDescriptorDatabase(channel)
    pool = descriptor_pool.DescriptorPool(database)
    methods = {name: len(pool.FindServiceByName(name).methods) for name in database.get_services()}
    assert methods[SERVICE.full_name] == 15

    with refused("NOT_FOUND"):
        service.client.target("b")
    assert service.metric("scalebridge_rpc_requests_total", code="NOT_FOUND") == 1
    assert service.metric("scalebridge_rpc_duration_seconds_count") == 1
    assert service.metric("scalebridge_group_target_size", group="a") == 2
    assert service.metric("scalebridge_group_instances", group="a", state="running") == 2
    assert service.get("/nothing")[0] == 404


def test_a_dry_run_serves_reads_and_logs_each_refused_write(serve):
    service = serve(simulated(group(size=2, stock=1)), flags=["--dry-run"])
    client = service.client
    for write in (
        lambda: client.increase("a", 1),
        lambda: client.decrease("a", -1),
        lambda: client.delete("a", client.ids("a")[0]),
    ):
        with refused("FAILED_PRECONDITION", "--dry-run"):
            write()
    assert client.target("a") == 2
    assert len(service.events("write", outcome="refused")) == 3


@pytest.mark.parametrize("log_format", ["json", "text"])
def test_an_outside_backend_loads_and_its_secret_stays_hidden(serve, plugins, log_format):
    backend = simulated(group(), type="leaky", token="${TOKEN}")
    flags = ["--log-format", log_format, "--log-level", "debug"]
    service = serve(backend, env=plugins, flags=flags)
    with refused("FAILED_PRECONDITION", "bad token [hidden]"):
        service.client.increase("a", 1)
    output = eventually(lambda: "refused" in service.output() and service.output())
    assert "sent [hidden]" in output
    for leak in ("hunter2", "\nforged", "\x1b"):
        assert leak not in output


def test_a_backend_that_cannot_be_imported_is_named(fail_to_start, plugins):
    status, errors = fail_to_start({"type": "broken"}, env=plugins)
    assert status == 2
    assert "backend 'broken' cannot be imported" in errors


@pytest.mark.parametrize(("kind", "cause"), [("broken", "no_such_module"), ("buggy", "KeyError")])
def test_a_backend_that_cannot_start_harms_no_other(serve, plugins, kind, cause):
    service = serve({"type": kind, "groups": []}, simulated(group()), env=plugins)
    service.client.increase("a", 1)
    assert cause in eventually(lambda: service.events(backend=kind, level="warning"))[0]["reason"]
    assert service.metric("scalebridge_backend_up") == 1


def test_start_up_code_that_hangs_is_given_up(monkeypatch):
    monkeypatch.setattr(loading, "START_TIMEOUT", 0.01)
    release = threading.Event()
    with pytest.raises(loading.CannotStart, match="slow: it is still at it"):
        loading.guarded(release.wait, "slow")
    release.set()


def test_a_duplicate_group_id_names_both_backends(fail_to_start):
    status, errors = fail_to_start(
        simulated(group("lab-a"), name="east"), simulated(group("a"), name="west", prefix="lab-")
    )
    assert status == 2
    assert "backends 'east' and 'west' both have a group with the id 'lab-a'" in errors


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"tls": dict.fromkeys(("cert", "key", "client_ca"), "gone.pem")}, "gone.pem"),
        ({"kubernetes": {"kubeconfig": "gone"}}, "kubernetes.kubeconfig"),
        ({"kubernetes": {"kubeconfig": "config.yaml"}}, "kubernetes."),
    ],
)
def test_a_file_that_the_configuration_names_must_be_usable(fail_to_start, config, message):
    status, errors = fail_to_start(**config)
    assert status == 2
    assert message in errors


@pytest.mark.parametrize("key", ["listen", "admin_listen"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_port_in_use_is_never_shared(fail_to_start, key, host):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        address = f"{host}:{taken.getsockname()[1]}"
        status, errors = fail_to_start(**{key: address})
    assert status == 1
    assert f"cannot listen on {address}: the port is already in use" in errors


def test_the_wheel_holds_the_packages_and_not_their_roots(tmp_path):
    root = Path(__file__).parents[2]
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=root, check=True, capture_output=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    packages = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    assert packages == {"scalebridge"} | {path.name for path in root.glob("providers/*")}
    assert "scalebridge/py.typed" in names
