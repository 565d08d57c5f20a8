"""A copy of one collection, kept current by list-then-watch."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import structlog

from scalebridge.backend import KubernetesError, Pacer
from scalebridge.cluster.client import KubernetesClient

T = TypeVar("T")
log = structlog.get_logger()


class Watch(Generic[T]):
    """`read` keeps the fields that are needed, or returns None for an object of no interest."""

    def __init__(
        self,
        client: KubernetesClient,
        paths: Sequence[str],
        read: Callable[[dict[str, Any]], T | None],
        *,
        params: Mapping[str, str] | None = None,
        on_change: Callable[[Iterable[T]], None] = lambda items: None,
    ) -> None:
        self.resource = paths[0].rpartition("/")[2]
        self.started = False
        self.current = False
        self._client = client
        self._paths = paths
        self._read = read
        self._params = params or {}
        self._on_change = on_change
        self._items: dict[str, T] = {}
        self._copy: dict[str, T] | None = None
        self._lock = threading.Lock()
        self._stopped = threading.Event()

    def items(self) -> Mapping[str, T] | None:
        """By `name` or `namespace/name`, or None while out of touch. The first call starts it."""
        with self._lock:
            if not self.started:
                self.started = True
                threading.Thread(target=self._run, name=self.resource, daemon=True).start()
            if not self.current:
                return None
            if self._copy is None:
                self._copy = dict(self._items)
            return self._copy

    def stop(self) -> None:
        self._stopped.set()

    def list_once(self) -> dict[str, T]:
        """Read the collection without keeping it."""
        raws = (raw for _, page in self._pages() for raw in page["items"])
        return {_key(raw): item for raw in raws if (item := self._parse(raw)) is not None}

    def _pages(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each page of the list, with the path of the newest API version that is served."""
        for path in self._paths:
            try:
                yield from ((path, page) for page in self._client.pages(path, self._params))
                return
            except KubernetesError as error:
                if error.status != 404 or path == self._paths[-1]:
                    raise

    def _relist(self) -> tuple[str, str]:
        """Return the path and version to watch from.

        It works in place: a second copy would add to the peak, and freeing one holds up a call.
        """
        unseen = set(self._items)
        for path, page in self._pages():
            start = path, page["metadata"]["resourceVersion"]
            for raw in map(Pacer(), page["items"]):
                unseen.discard(key := _key(raw))
                self._put(key, self._parse(raw))
        for key in map(Pacer(), unseen):
            self._put(key, None)
        if not self.current:
            self.current = True
            self._on_change(self._items.values())
        return start

    def _put(self, key: str, item: T | None) -> None:
        before = self._items.get(key)
        changed = before != item
        with self._lock:
            if item is None:
                self._items.pop(key, None)
            else:
                self._items[key] = item
            if changed:
                self._copy = None
            elif self._copy is not None and item is not None:
                self._copy[key] = item  # a heartbeat, which brings only a newer version
        if changed:
            self._on_change([each for each in (before, item) if each is not None])

    def _run(self) -> None:
        failures = 0
        while not self._stopped.is_set():
            try:
                path, version = self._relist()
                if failures:
                    log.info("watching again", resource=self.resource)
                while not self._stopped.is_set():
                    version, failures = self._follow(path, version), 0
                    self._stopped.wait(0.1)
            except Exception as error:
                # After a 410 the history is gone, and only a new list can fill the gap.
                if not (isinstance(error, KubernetesError) and error.status == 410):
                    self.current = False
                    if failures % 10 == 0:
                        log.warning("cannot watch", resource=self.resource, reason=str(error))
                    failures += 1
                self._stopped.wait(min(0.25 * 2 ** min(failures, 5), 5))

    def _follow(self, path: str, version: str) -> str:
        params = {**self._params, "resourceVersion": version, "allowWatchBookmarks": "true"}
        for event in self._client.watch(path, params):
            raw = event["object"]
            if event["type"] == "ERROR":
                raise KubernetesError(raw.get("message", ""), status=raw.get("code"))
            version = raw["metadata"]["resourceVersion"]
            if event["type"] == "BOOKMARK":
                continue
            self._put(_key(raw), None if event["type"] == "DELETED" else self._parse(raw))
            if self._stopped.is_set():
                break
        return version

    def _parse(self, raw: dict[str, Any]) -> T | None:
        try:
            return self._read(raw)
        except (KeyError, TypeError, ValueError) as error:
            log.warning(
                "skipped an object", resource=self.resource, key=_key(raw), reason=repr(error)
            )
            return None


def _key(raw: dict[str, Any]) -> str:
    metadata = raw["metadata"]
    return "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))
