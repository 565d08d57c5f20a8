"""When enough is known to start answering.

A partial list of groups makes the autoscaler forget its open scale-ups, but one broken cloud
must not keep the others from scaling for long.
"""

from collections.abc import Collection

from scalebridge.backend.loading import FailedBackend
from scalebridge.fleet.poller import Poller

START_PATIENCE = 60.0
_GROUP_PATIENCE = 10.0


def has_waited_enough(pollers: Collection[Poller], elapsed: float) -> bool:
    if all(poller.polled_at is None for poller in pollers):
        return False
    return all(elapsed >= _patience_with(poller) for poller in pollers)


def _patience_with(poller: Poller) -> float:
    if isinstance(poller.gateway.backend, FailedBackend):
        return 0
    if poller.polled_at is None or poller.is_describing():
        return START_PATIENCE
    return _GROUP_PATIENCE if poller.expects_more() else 0
