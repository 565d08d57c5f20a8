import os

import pytest

from scalebridge.backend import Context
from tests.aws.account import ENV, make_backend
from tests.aws.cloud import Cloud
from tests.aws.wire import Server
from tests.support.fleet import SteppedFleet


@pytest.fixture(autouse=True)
def dummy_account(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in ENV.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """On a busy machine a poll would go on without its side reads, and results would vary."""
    monkeypatch.setattr("scalebridge_aws.backend._POLL_PATIENCE", 60)
    monkeypatch.setattr("scalebridge_aws.backend._ORDER_PATIENCE", 60)


@pytest.fixture
def cloud(clock):
    return Cloud(clock)


@pytest.fixture
def server(cloud):
    server = Server(cloud)
    yield server
    server.stop()


@pytest.fixture
def connect(server, clock):
    """`connect(**settings)` makes a backend; a second call is a restart."""
    backends = []

    def make(**changes):
        backends.append(make_backend(server.url, Context(clock=clock), **changes))
        return backends[-1]

    yield make
    for backend in backends:
        backend.close()


@pytest.fixture
def start(connect):
    """`start(**settings)` makes a fleet over such a backend."""
    return lambda policies=(), **changes: SteppedFleet(connect(**changes), policies=policies)
