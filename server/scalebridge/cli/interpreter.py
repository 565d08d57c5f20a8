"""Interpreter settings that keep background work from delaying calls, and memory level."""

import ctypes
import gc
import platform

# A full collection stops every thread, for a tenth of a second at 5,000 nodes. It finds little, so
# it waits for a pause between the autoscaler's loops, unless these never pause.
_COLLECT_EVERY, _PAUSE, _COLLECT_AT_LEAST_EVERY = 300.0, 2.0, 1800.0
_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Call it before any thread starts. glibc would give each a heap, and shrink none of them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def favour_calls() -> None:
    """Call it once everything is imported, then drive a `Collector`."""
    gc.collect()
    gc.freeze()  # the SDKs' classes need never be looked at again
    gc.set_threshold(700, 2, 2**30)  # small young generations, and no full collection unasked


class Collector:
    """Runs the full garbage collections. Times are on the monotonic clock."""

    def __init__(self, now: float) -> None:
        self._collected_at = now

    def tend(self, now: float, called_at: float) -> None:
        patience = _COLLECT_EVERY if now - called_at > _PAUSE else _COLLECT_AT_LEAST_EVERY
        if now - self._collected_at > patience:
            self._collected_at = now
            gc.collect()
