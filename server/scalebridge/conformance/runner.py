"""Runs the checks in order."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from scalebridge.conformance import group_checks, option_checks, template_checks, write_checks
from scalebridge.conformance.check import Check, Result
from scalebridge.conformance.purchase import Permission, Purchase
from scalebridge.conformance.releases import EVERY
from scalebridge.conformance.server import CallFailed, Server

READS = [*group_checks.CHECKS, *template_checks.CHECKS, *option_checks.CHECKS]
GIVE_BACK = Check(
    "purchases-are-returned",
    "Everything that these checks bought can be removed again.",
    "cannot shrink the group either",
    EVERY,
    Purchase.give_back,
)
_ALL: list[Check[Any]] = [*READS, *write_checks.CHECKS, GIVE_BACK]
NAMES = [check.name for check in _ALL]

# With machines bought, these have something to look at even in an empty cloud.
_AGAIN_AFTER = "orders-run-or-fail"


class Unreachable(Exception):
    pass


def await_server(server: Server, timeout: float) -> None:
    """A server may be UNAVAILABLE while it starts."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            server.call("Refresh")
        except CallFailed as error:
            if error.code == "UNAVAILABLE":
                if time.monotonic() > deadline:
                    raise Unreachable(str(error)) from None
                time.sleep(0.2)
                continue
        return


def run_checks(
    server: Server, permission: Permission | None, record: Callable[[Result], None]
) -> None:
    """A later result for a check replaces an earlier one. Raises `CannotBuy` before any check."""
    purchase = Purchase(server, permission) if permission else None
    failed = set()

    def run_reads(checks: list[Check[Server]]) -> None:
        for check in checks:
            if check.name not in failed:
                record(result := check.run(server))
                if result.status == "failed":
                    failed.add(check.name)

    run_reads(READS)
    if purchase is None:
        for skipped in _ALL[len(READS) :]:
            record(skipped.skip("it buys machines; allow that with --buy --group GROUP"))
        return
    try:
        for check in write_checks.CHECKS:
            record(check.run(purchase))
            if check.name == _AGAIN_AFTER:
                run_reads(group_checks.CHECKS)
    finally:
        with _uninterrupted():
            record(GIVE_BACK.run(purchase))


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not leave a GPU machine running."""
    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
