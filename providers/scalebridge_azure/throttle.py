"""Staying within Azure's request limits."""

import threading

from scalebridge.backend import Clock, Throttled


class Embargoes:
    """Requests that Azure asked us to hold back. Asking early only earns another 429."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._until: dict[str, float] = {}
        self._lock = threading.Lock()

    def impose(self, key: str, seconds: float) -> None:
        now = self._clock.monotonic()
        with self._lock:
            self._until = {other: end for other, end in self._until.items() if end > now}
            self._until[key] = max(now + seconds, self._until.get(key, now))

    def check(self, action: str, *keys: str) -> None:
        now = self._clock.monotonic()
        with self._lock:
            wait = max(self._until.get(key, now) for key in keys) - now
        if wait > 0:
            raise Throttled(f"cannot {action} yet: Azure asked for a pause", retry_after=wait)


class Bucket:
    """A token bucket, as Azure's own limits are. It may be overdrawn."""

    def __init__(self, clock: Clock, *, size: int, per_minute: int) -> None:
        self._clock = clock
        self._interval = 60 / per_minute
        self._burst = (size - 1) * self._interval
        self._full_at = float("-inf")
        self._lock = threading.Lock()

    def wait(self) -> float:
        """Seconds until there is a token."""
        return max(0.0, self._full_at - self._burst - self._clock.monotonic())

    def spend(self, tokens: int = 1) -> None:
        with self._lock:
            self._full_at = max(self._full_at, self._clock.monotonic()) + tokens * self._interval
