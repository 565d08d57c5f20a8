import itertools
import os
import socket
import time
from contextlib import suppress

from scalebridge.backend import Clock

# Each process has a block of its own.
_FIRST_PORT = 10_000 + os.getpid() % 100 * 200
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 200))


def eventually(check, timeout=20, describe=None):
    """Return the first true result of `check`. The timeout only ends a test that has failed."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        if time.monotonic() > deadline:
            raise AssertionError(f"not true after {timeout}s. {describe() if describe else ''}")
        time.sleep(0.05)
    return result


def free_port():
    """Below the range that the kernel hands out, so that no connection takes it meanwhile."""
    while True:
        port = next(_PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class FakeClock(Clock):
    """Moves only when something sleeps on it."""

    def __init__(self, start=1_800_000_000):
        self._start, self._elapsed = start, 0.0

    def now(self):
        return self._start + self._elapsed

    def monotonic(self):
        return self._elapsed

    def sleep(self, seconds):
        self._elapsed += seconds
