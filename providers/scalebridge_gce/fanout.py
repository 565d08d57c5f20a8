"""Runs a poll's reads side by side, so that one that fails or hangs costs the others nothing."""

import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from scalebridge.backend import BackendError
from scalebridge_gce.faults import TIMEOUT

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_AT_ONCE = 8


class Fanout(Generic[K]):
    """After a read has timed out, polls stop waiting for it until it answers in the background."""

    def __init__(self, on_recovery: Callable[[], None]) -> None:
        self._on_recovery = on_recovery
        self._hung: dict[K, BackendError] = {}
        self._probing: set[K] = set()

    def run(self, read: Callable[[K], V], keys: Iterable[K]) -> dict[K, V | BackendError]:
        def attempt(key: K) -> V | BackendError:
            if error := self._hung.get(key):
                if key not in self._probing:
                    self._probing.add(key)
                    threading.Thread(target=self._probe, args=(read, key), daemon=True).start()
                return error
            try:
                return read(key)
            except BackendError as raised:
                if raised.code == TIMEOUT:
                    self._hung[key] = raised
                return raised

        keys = list(keys)
        if all(key in self._hung for key in keys):
            # There is no other read to protect, and waiting finds the recovery soonest.
            self._hung.clear()
        with ThreadPoolExecutor(_AT_ONCE, "gce read") as pool:
            return dict(zip(keys, pool.map(attempt, keys), strict=True))

    def _probe(self, read: Callable[[K], object], key: K) -> None:
        """What it reads is dropped: by the next poll it could be older than a write."""
        answered = True
        try:
            read(key)
        except BackendError as error:
            answered = error.code != TIMEOUT
        finally:
            if answered:
                self._hung.pop(key, None)
                self._on_recovery()
            self._probing.discard(key)
