"""Fixtures. docs/contributing.md lists the environment variables."""

import os
import socket
from contextlib import nullcontext
from pathlib import Path

import pytest

from scalebridge.conformance.suite import BackendSuite
from tests.support.autoscaler import Autoscaler
from tests.support.cluster import Cluster
from tests.support.control_plane import CONTROLLER_MANAGER, PROGRAMS, ControlPlane
from tests.support.kubelets import kubelets
from tests.support.process import require
from tests.support.release import Release
from tests.support.runs import AUTOSCALERS, NO_AUTOSCALER, SLOW
from tests.support.service import SCALEBRIDGE, Service
from tests.support.waiting import FakeClock

CLOUD_VARIABLES = ("AWS_", "GOOGLE_", "ARM_", "AZURE_", "CAPI_", "CLUSTER_ID", "HCLOUD_", "SCW_")
CLOUD_VARIABLES += ("HOSTED_", "IDENTITY_", "IMDS_", "LOCATION", "MSAL_", "MSI_")
# Not Azure, whose tests each sign in over TLS, and together take as long as all of these.
QUICK = ("aws", "backend", "counting", "fleet", "gce", "hetzner", "journal", "model")
QUICK += ("purchasing", "scaleway", "servers", "simulated")
NOT_QUICK = (
    "test_lagging",
    "test_live",
    "test_moto",
    "test_safety",
    "test_schedules",
    "test_service",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not SLOW:
        config.hook.pytest_deselected(items=list(filter(_is_slow, items)))
        items[:] = [item for item in items if not _is_slow(item)]
    for item in items:
        for name in {"cluster", "autoscaler"} & set(item.fixturenames):
            item.add_marker(name)
        if "install" in item.fixturenames:
            item.add_marker("deployed")
        if _is_quick(item):
            item.add_marker("quick")


def _is_slow(item):
    """A suite's fault checks sit through the core's pauses in real time."""
    inherited = getattr(item.function, "__qualname__", "") == BackendSuite.test_fault.__qualname__
    return inherited or item.get_closest_marker("slow")


def _is_quick(item):
    folder = item.path.relative_to(Path(__file__).parent).parts[0]
    waits = {"serve", "cluster", "class_cluster", "control_plane"} & set(item.fixturenames)
    return folder in QUICK and not (waits or item.path.stem in NOT_QUICK)


@pytest.fixture(autouse=True, scope="session")
def state_home(tmp_path_factory):
    """Keeps the journals of the tests' processes out of the developer's own folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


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
def sealed(monkeypatch, loopback_only):
    """Also keeps a developer's own cloud settings from the test, and from its processes."""
    for name in list(os.environ):
        if name.startswith(CLOUD_VARIABLES) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def serve(tmp_path_factory):
    """`serve(backend, ..., **other_top_level_keys)` starts the service and waits until ready."""
    services = []

    def start(
        *backends, flags=(), env=None, credentials=None, ready=True, program=SCALEBRIDGE, **config
    ):
        directory = tmp_path_factory.mktemp("service")
        config["backends"] = list(backends)
        services.append(Service(directory, config, flags, env, credentials, program))
        return services[-1].start(ready)

    yield start
    for service in services:
        service.kill()
        assert "internal error" not in service.output(), service.tail()


def _control_plane(tmp_path_factory, controllers):
    require(*PROGRAMS, *[CONTROLLER_MANAGER] * controllers)
    plane = ControlPlane(tmp_path_factory.mktemp("control-plane"), controllers)
    try:
        plane.start()
        yield plane
    finally:
        plane.stop()


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    yield from _control_plane(tmp_path_factory, controllers=False)


@pytest.fixture(scope="session")
def full_control_plane(tmp_path_factory):
    """A second one, for tests with an autoscaler, so that no other test meets its controllers."""
    yield from _control_plane(tmp_path_factory, controllers=True)


def _cluster(request):
    """Ask for it before `serve`, so that it cleans up after the service has stopped."""
    named = os.environ.get("SCALEBRIDGE_TEST_KUBECONFIG")
    full = "autoscaler" in request.fixturenames
    plane = "full_control_plane" if full else "control_plane"
    kubeconfig = Path(named) if named else request.getfixturevalue(plane).kubeconfig
    cluster = Cluster(kubeconfig.absolute(), controllers=full)
    try:
        with kubelets(cluster) if full else nullcontext():
            yield cluster
    finally:
        cluster.clean_up()


cluster = pytest.fixture(_cluster, name="cluster")
class_cluster = pytest.fixture(_cluster, name="class_cluster", scope="class")


@pytest.fixture
def install(request, cluster, tmp_path):
    """`install(**values)` installs the chart: as a sidecar if the test has an autoscaler."""
    require("helm")
    has_autoscaler = "autoscaler" in request.fixturenames
    program = request.getfixturevalue("autoscaler_program") if has_autoscaler else None
    releases = []

    def start(env=None, **values):
        releases.append(Release(cluster, tmp_path, values, program, env))
        return releases[-1].install()

    yield start
    faults = ["internal error"]
    # An API server that has just restarted forbids everything for a moment.
    faults += ["is forbidden"] * ("own_control_plane" not in request.fixturenames)
    for release in releases:
        lines = release.close().splitlines()
        assert not [line for line in lines if any(fault in line for fault in faults)]


@pytest.fixture
def deploy(install):
    """Like `serve`, but with the chart's configuration, and only the rights that it grants."""

    def start(*backends, env=None, values=None, **config):
        return install(env, config={"backends": backends, **config}, **values or {}).run()

    return start


@pytest.fixture
def own_control_plane(request):
    """For tests that stop the API server."""
    if os.environ.get("SCALEBRIDGE_TEST_KUBECONFIG"):
        pytest.skip("it would have to stop the API server of the named cluster")
    return request.getfixturevalue("control_plane")


@pytest.fixture(
    params=AUTOSCALERS or [pytest.param(None, marks=NO_AUTOSCALER)],
    ids=lambda program: Path(program or "none").name,
)
def autoscaler_program(request):
    return request.param


@pytest.fixture
def autoscaler(autoscaler_program, cluster, tmp_path_factory):
    """`autoscaler(service, *flags)` starts it. The test runs once for each program."""
    running = []

    def start(service, *flags, tls=None, upstream_chart=None):
        if isinstance(service, Release):
            return service.start_autoscaler(flags, upstream_chart)
        directory = tmp_path_factory.mktemp("autoscaler")
        running.append(Autoscaler(autoscaler_program, directory, cluster, service, flags, tls))
        return running[-1].start()

    yield start
    for each in running:
        each.kill()
