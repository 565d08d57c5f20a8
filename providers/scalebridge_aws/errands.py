"""Reads that add detail to a listing, and must neither fail it nor hold it up for long."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from scalebridge.backend import BackendError, Context


class Errands:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._pool = ThreadPoolExecutor(8, f"errands {context.name}")
        self._lock = threading.Lock()
        self._open: dict[str, Future[None]] = {}

    def run(self, errands: Iterable[tuple[str, Callable[[], None]]], patience: float) -> None:
        """Each is named for what it reads. One that is late goes on, and is not started twice."""
        started = []
        with self._lock, suppress(RuntimeError):  # raised once the pool is closed
            self._open = {what: job for what, job in self._open.items() if not job.done()}
            for what, errand in errands:
                if what not in self._open:
                    self._open[what] = self._pool.submit(self._attempt, what, errand)
                    started.append(self._open[what])
        wait(started, patience)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _attempt(self, what: str, errand: Callable[[], None]) -> None:
        try:
            errand()
        except BackendError as error:
            self._context.warn_once(f"{what} cannot be read: {error.code}: {error}")
        except Exception:
            self._context.log.exception("internal error while reading %s", what)
