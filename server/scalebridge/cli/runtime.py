"""Interpreter settings that keep background work from delaying calls."""

import gc
import sys


def favour_calls() -> None:
    """Call it once everything is imported, and before any cloud has been read."""
    # A call needs the GIL about ten times, and would wait the default 5 ms for it each time.
    sys.setswitchinterval(0.001)
    # A full collection stops every thread, and most of it would go on the SDKs' classes.
    gc.collect()
    gc.freeze()
    # Above the objects in one page of a listing, which are freed without the collector's help.
    gc.set_threshold(10_000, 3, 30)
