"""Decides which requests to a cloud meet which fault."""

import itertools
import threading
from collections import Counter

_ANY = ("throttle", "server_error", "hang", "lost_request", "expired_token")
_ANY += ("truncated_reply", "misshapen_reply")
READ_FAULTS = (*_ANY, "endless_pages", "circular_pages")
WRITE_FAULTS = (*_ANY, "lost_reply", "late_server_error")


class Weather:
    """Reads fail in spells. Writes fail singly, since none is sent while reads fail."""

    def __init__(self, cloud, random):
        self.spell, self.writes = None, 0
        self.struck = Counter()
        self._cloud, self._lock = cloud, threading.Lock()
        deck = [*WRITE_FAULTS, *[None] * 6]
        self._for_writes = itertools.cycle(random.sample(deck, len(deck)))
        cloud.intercept = self._intercept

    def clear(self):
        with self._lock:
            self.spell, self._for_writes = None, itertools.repeat(None)

    def _intercept(self, is_write, carry_out):
        with self._lock:
            self.writes += is_write
            if fault := next(self._for_writes) if is_write else self.spell:
                self.struck[f"{self._cloud.name} {'write' if is_write else 'read'}: {fault}"] += 1
        return getattr(self._cloud, fault)(carry_out) if fault else carry_out()
