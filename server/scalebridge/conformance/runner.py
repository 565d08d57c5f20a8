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

# These bring placeholders, then machines, for the read checks to look at even in an empty cloud.
_AGAIN_AFTER = ("increase-lists-instances", "orders-run-or-fail")
# Without these, a machine that was there before could pass for one that was bought.
_IDENTITY = {"instances-are-listed", "instance-ids-are-stable"}
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Unreachable(Exception):
    pass


def await_server(server: Server, timeout: float) -> None:
    """A server may be UNAVAILABLE while it starts."""
    deadline = time.monotonic() + timeout
    while True:
        server.before_refresh = server.early_answers()
        try:
            server.call("Refresh")
        except CallFailed as error:
            if error.code == "UNAVAILABLE":
                if time.monotonic() <= deadline:
                    time.sleep(0.2)
                    continue
                # One that answers other calls is there, and fails refresh-answers.
                if not any(isinstance(each, str) for each in server.before_refresh.values()):
                    raise Unreachable(str(error)) from None
        return


def run_checks(
    server: Server, permission: Permission | None, record: Callable[[Result], None]
) -> None:
    """A later result for a check replaces an earlier one. Raises `CannotBuy` before any write."""
    statuses: dict[str, str] = {}

    def run_reads(checks: list[Check[Server]]) -> None:
        for check in checks:
            if statuses.get(check.name) != "failed":
                result = check.run(server)
                if result.status != "skipped" or statuses.get(check.name) != "passed":
                    statuses[check.name] = result.status
                    record(result)

    def skip_writes(reason: str) -> None:
        for check in _ALL[len(READS) :]:
            record(check.skip(reason))

    if permission is None:
        run_reads(READS)
        return skip_writes("it buys machines; allow that with --buy --group GROUP")
    Purchase(server, permission)  # refuses a wrong group before the reads take their time
    run_reads(READS)
    purchase = Purchase(server, permission)
    if purchase.others and any(statuses[name] == "failed" for name in _IDENTITY):
        return skip_writes("the ids cannot tell new machines from old; name an empty group")
    with on_stop(signal.default_int_handler):
        try:
            for check in write_checks.CHECKS:
                record(check.run(purchase))
                if check.name in _AGAIN_AFTER:
                    run_reads(group_checks.CHECKS)
            purchase.await_cancelled()
        finally:
            # A second Ctrl-C must not leave a GPU machine running.
            with on_stop(signal.SIG_IGN):
                record(GIVE_BACK.run(purchase))


@contextmanager
def on_stop(handler: Any) -> Iterator[None]:
    """Handle Ctrl-C, SIGTERM and a lost terminal alike."""
    on_main = threading.current_thread() is threading.main_thread()
    # Under nohup a hang-up is ignored, and must stay so.
    ignored = {signal.SIGHUP} if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else set()
    before = {n: signal.signal(n, handler) for n in _STOPS if on_main and n not in ignored}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
