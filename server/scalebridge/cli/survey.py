"""One read-only look at the clouds and the cluster, for commands that change nothing."""

import threading
import time
from contextlib import suppress

from scalebridge.backend import KubernetesError
from scalebridge.cli.config import ConfigFile
from scalebridge.cli.wiring import Parts, assemble
from scalebridge.fleet.startup import START_PATIENCE


def survey(file: ConfigFile) -> Parts:
    parts = assemble(file, dry_run=True)
    fleet = parts.fleet
    if fleet.learner:
        with suppress(KubernetesError):  # templates are then shown as the clouds describe them
            fleet.learner.load()
    polls = [threading.Thread(target=poller.poll, daemon=True) for poller in fleet.pollers.values()]
    deadline = time.monotonic() + START_PATIENCE
    for poll in polls:
        poll.start()
    for poll in polls:
        poll.join(deadline - time.monotonic())
    fleet.stop_waiting()
    return parts
