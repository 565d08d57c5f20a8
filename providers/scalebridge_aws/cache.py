"""Remembers the answers that templates are built from."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from scalebridge.backend import BackendError, Context

T = TypeVar("T")

_MOST = 4096


class Cache(Generic[T]):
    """An old answer outlasts a failure, so that a template does not lose parts and regain them."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._entries: dict[Hashable, tuple[float, T]] = {}

    def get(self, key: Hashable, life: float, load: Callable[[], T]) -> T:
        now, entry = self._context.clock.monotonic(), self._entries.get(key)
        if entry and now < entry[0] + life:
            return entry[1]
        try:
            value = load()
        except BackendError as error:
            if not entry:
                raise
            self._context.warn_once(f"an earlier answer stays in use: {error.code}: {error}")
            return entry[1]
        if len(self._entries) >= _MOST:
            self._entries = {}
        self._entries[key] = now, value
        return value
