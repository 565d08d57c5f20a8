import signal

import grpc
import pytest

from tests.support.service import group, simulated
from tests.support.waiting import eventually


@pytest.fixture
def stopping(serve):
    """A service that was told to stop just after the first call of a loop."""
    service = serve(simulated(group()))
    service.client.call("Refresh")
    service.popen.send_signal(signal.SIGTERM)

    def refuses_a_new_loop():
        try:
            service.client.call("Refresh")
        except grpc.RpcError as error:
            return error.code().name, error.details()

    assert eventually(refuses_a_new_loop) == ("UNAVAILABLE", "stopping")
    return service


def test_a_loop_that_has_begun_gets_its_groups(stopping):
    assert list(stopping.client.groups()) == ["a"]
    assert stopping.popen.wait(20) == 0


def test_a_caller_that_never_asks_for_them_does_not_keep_it_running(stopping):
    assert stopping.popen.wait(20) == 0
