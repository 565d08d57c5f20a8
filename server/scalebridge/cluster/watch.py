"""A copy of one collection, kept current by list-then-watch."""

import operator
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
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
        same: Callable[[T, T], bool] = operator.eq,
        on_change: Callable[[Iterable[T]], None] = lambda items: None,
    ) -> None:
        self.resource = paths[0].rpartition("/")[2]
        self.started = False
        self.current = False
        self._client = client
        self._paths = paths
        self._read = read
        self._same = same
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
            if self._copy is None:
                self._copy = dict(self._items)
            return self._copy if self.current else None

    def stop(self) -> None:
        self._stopped.set()

    def list_once(self) -> tuple[str, str, dict[str, T]]:
        """Return the path of the newest API version served, the list's version, and its items."""
        for path in self._paths:
            version, items = "", {}
            try:
                for page in self._client.pages(path, self._params):
                    version = page["metadata"]["resourceVersion"]
                    for raw in map(Pacer(), page["items"]):
                        if (item := self._parse(raw)) is not None:
                            known = self._items.get(key := _key(raw))
                            # Freeing thousands of old copies at once would hold up a call.
                            items[key] = known if known and self._same(known, item) else item
            except KubernetesError as error:
                if error.status == 404 and path != self._paths[-1]:
                    continue
                raise
            break
        return path, version, items

    def _run(self) -> None:
        failures = 0
        while not self._stopped.is_set():
            try:
                path, version, items = self.list_once()
                with self._lock:
                    before, self._items, self._copy, self.current = self._items, items, None, True
                self._on_change(
                    [each for key, each in before.items() if each != items.get(key)]
                    + [each for key, each in items.items() if each != before.get(key)]
                )
                del before, items  # or they would be kept for as long as the watch lasts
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
            item = None if event["type"] == "DELETED" else self._parse(raw)
            with self._lock:
                before, self._copy = self._items.pop(_key(raw), None), None
                if item is not None:
                    self._items[_key(raw)] = item
            if before != item:
                self._on_change([each for each in (before, item) if each is not None])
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
