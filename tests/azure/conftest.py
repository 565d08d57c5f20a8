import pytest
import trustme

from scalebridge.backend import Clock, Context
from scalebridge_azure import AzureBackend, AzureSettings
from tests.azure.standin.arm import Azure
from tests.azure.standin.running import Running


@pytest.fixture(autouse=True)
def always_sealed(sealed):
    pass


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """A certificate for loopback, and the file of its authority."""
    authority, ca_file = trustme.CA(), tmp_path_factory.mktemp("azure") / "ca.pem"
    authority.cert_pem.write_to_path(ca_file)
    return authority.issue_cert("127.0.0.1"), ca_file


@pytest.fixture
def azure(clock, tls):
    """The stand-in on the test's clock. Its operations end when the test says so."""
    azure = Azure(clock, *tls)
    yield azure
    azure.close()


@pytest.fixture
def running(azure):
    """Puts the stand-in on real time, for tests of the real process."""
    azure.clock = Clock()
    running = Running(azure)
    yield running
    running.stop()


@pytest.fixture
def connect(azure, clock):
    """`connect(**settings)` gives a new backend for the stand-in."""
    backends = []

    def connect(context=None, **overrides):
        settings = AzureSettings.model_validate(azure.settings(**overrides))
        backends.append(AzureBackend(settings, context or Context(clock=clock)))
        return backends[-1]

    yield connect
    for backend in backends:
        backend.close()


@pytest.fixture
def backend(connect):
    return connect()
