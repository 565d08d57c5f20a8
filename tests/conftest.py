"""Fixtures. docs/testing.md lists the environment variables."""

import os
import socket
from pathlib import Path

import pytest

from tests.support.autoscaler import Autoscaler
from tests.support.cluster import Cluster
from tests.support.control_plane import ControlPlane, missing_programs
from tests.support.service import Service
from tests.support.waiting import FakeClock

AUTOSCALERS = [
    Path(path).absolute()
    for path in os.environ.get("SCALEBRIDGE_TEST_AUTOSCALERS", "").split(os.pathsep)
    if path
]
NO_AUTOSCALER = pytest.mark.skip(
    reason="set SCALEBRIDGE_TEST_AUTOSCALERS to the paths of cluster-autoscaler programs"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for name in {"cluster", "autoscaler"} & set(item.fixturenames):
            item.add_marker(name)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def loopback_only(monkeypatch):
    """A look-up of any other host fails the test, before anything is sent."""
    strays, look_up = [], socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host != "127.0.0.1":
            strays.append(host)
            raise socket.gaierror(f"{host} is not loopback")
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert not strays


@pytest.fixture
def serve(tmp_path_factory):
    """`serve(backend, ..., **other_top_level_keys)` starts the service and waits until ready."""
    services = []

    def start(*backends, flags=(), env=None, credentials=None, ready=True, **config):
        directory = tmp_path_factory.mktemp("service")
        config["backends"] = list(backends)
        services.append(Service(directory, config, flags, env, credentials))
        return services[-1].start(ready)

    yield start
    for service in services:
        service.kill()
        assert "internal error" not in service.output(), service.tail()


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    if missing := missing_programs():
        verdict = pytest.fail if os.environ.get("SCALEBRIDGE_TEST_REQUIRE_CLUSTER") else pytest.skip
        verdict(f"{', '.join(missing)} not on PATH; `make tools` installs them")
    plane = ControlPlane(tmp_path_factory.mktemp("control-plane"))
    try:
        plane.start()
        yield plane
    finally:
        plane.stop()


def _cluster(request):
    """Ask for it before `serve`, so that it cleans up after the service has stopped."""
    named = os.environ.get("SCALEBRIDGE_TEST_KUBECONFIG")
    kubeconfig = Path(named) if named else request.getfixturevalue("control_plane").kubeconfig
    cluster = Cluster(kubeconfig.absolute())
    yield cluster
    cluster.clean_up()


cluster = pytest.fixture(_cluster, name="cluster")
class_cluster = pytest.fixture(_cluster, name="class_cluster", scope="class")


@pytest.fixture
def own_control_plane(request):
    """For tests that stop the API server."""
    if os.environ.get("SCALEBRIDGE_TEST_KUBECONFIG"):
        pytest.skip("it would have to stop the API server of the named cluster")
    return request.getfixturevalue("control_plane")


@pytest.fixture(
    params=AUTOSCALERS or [pytest.param(None, marks=NO_AUTOSCALER)],
    ids=lambda path: path.name if path else "none",
)
def autoscaler_program(request):
    return request.param


@pytest.fixture
def autoscaler(autoscaler_program, cluster, tmp_path_factory):
    """`autoscaler(service, *flags)` starts it. The test runs once for each program."""
    running = []

    def start(service, *flags, tls=None):
        directory = tmp_path_factory.mktemp("autoscaler")
        running.append(Autoscaler(autoscaler_program, directory, cluster, service, flags, tls))
        return running[-1].start()

    yield start
    for each in running:
        each.kill()
