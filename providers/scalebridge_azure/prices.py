"""Hourly prices from the Retail Prices API, fetched in the background."""

import math
import re
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import requests
from pydantic import Field

from scalebridge.backend import BackendError, Context, Throttled, Unavailable, parse_retry_after
from scalebridge_azure.clouds import same_origin
from scalebridge_azure.config import Config
from scalebridge_azure.resources import Lower, Resource

_API_VERSION = "2023-01-01-preview"
_REFRESH = 6 * 3600.0
_RETRY = 60.0
_RETRY_UNLISTED = 3600.0
_MOST_PAGES = 20
_OTHER_PRODUCTS = re.compile(r"cloud ?services|dedicated ?host|low priority")

Place = tuple[str, str]
"""Region and size."""

Kind = tuple[bool, bool]
"""Spot and Windows."""


class _Row(Resource):
    price: float = Field(0, alias="retailPrice")
    region: Lower = Field("", alias="armRegionName")
    size: Lower = Field("", alias="armSkuName")
    product: Lower = Field("", alias="productName")
    sku: Lower = Field("", alias="skuName")
    unit: str = Field("1 Hour", alias="unitOfMeasure")
    type: str = "Consumption"
    since: str = Field("", alias="effectiveStartDate")


class Prices:
    def __init__(self, config: Config, context: Context) -> None:
        self._config, self._context = config, context
        self._known: dict[Place, dict[Kind, float]] = {}
        self._due: dict[Place, float] = {}
        self._queue: list[Place] = []
        self._paused_until = float("-inf")
        self._working = self._closed = False
        self._lock = threading.Lock()

    def hourly(self, region: str, size: str, *, spot: bool, windows: bool) -> float | None:
        """The last good price. Never waits: what is missing or old is fetched for next time."""
        place = (region, size)
        now = self._context.clock.monotonic()
        with self._lock:
            if now >= max(self._due.get(place, now), self._paused_until) and not self._closed:
                self._due[place] = math.inf
                self._queue.append(place)
                if not self._working:
                    self._working = True
                    threading.Thread(target=self._work, name="azure-prices", daemon=True).start()
            return self._known.get(place, {}).get((spot, windows))

    def close(self) -> None:
        with self._lock:
            self._closed = True

    def _work(self) -> None:
        with requests.Session() as session:
            while place := self._next():
                self._update(session, place)

    def _next(self) -> Place | None:
        with self._lock:
            if self._closed or self._context.clock.monotonic() < self._paused_until:
                self._due.update(dict.fromkeys(self._queue, self._paused_until))
                self._queue.clear()
            self._working = bool(self._queue)
            return self._queue.pop(0) if self._queue else None

    def _update(self, session: requests.Session, place: Place) -> None:
        region, size = place
        found, wait, pause = {}, _RETRY, 0.0
        try:
            found = self._choose(place, list(self._rows(session, place)))
            wait = _REFRESH if found else _RETRY_UNLISTED
            if not found:
                self._context.warn_once(f"the price feed does not list {size} in {region}")
        except (BackendError, OSError, ValueError, RecursionError) as error:
            if isinstance(error, Throttled):
                wait = pause = error.retry_after or _RETRY
            reason = error if isinstance(error, BackendError) else type(error).__name__
            self._context.warn_once(f"cannot read the price of {size} in {region}: {reason}")
        now = self._context.clock.monotonic()
        with self._lock:
            before = self._known.get(place, {})
            # Merged: the feed has been known to leave out whole families for days.
            self._known[place] = after = before | found
            self._due[place], self._paused_until = now + wait, now + pause
        if after != before:
            self._context.refresh()

    def _rows(self, session: requests.Session, place: Place) -> Iterator[_Row]:
        region, size = place
        url: Any = self._config.price_feed
        query: dict[str, str] | None = {
            "api-version": _API_VERSION,
            "$filter": "serviceName eq 'Virtual Machines' and priceType eq 'Consumption' "
            f"and armRegionName eq '{region}' and armSkuName eq '{size}'",
        }
        for _ in range(_MOST_PAGES):
            if not (isinstance(url, str) and same_origin(url, self._config.price_feed)):
                raise Unavailable("the next page is on another host")
            reply = session.get(
                url,
                params=query,
                timeout=self._config.request_timeout,
                verify=self._config.cloud.verify,
                allow_redirects=False,
            )
            if reply.status_code == 429:
                wait = parse_retry_after(reply.headers.get("Retry-After"), self._context.clock)
                raise Throttled("the feed answered 429", retry_after=wait)
            if reply.status_code != 200:
                raise Unavailable(f"the feed answered {reply.status_code}")
            page = reply.json()
            if not (isinstance(page, dict) and isinstance(page.get("Items"), list)):
                raise Unavailable("the reply has no list of Items")
            yield from (_Row.parse(raw, "a price") for raw in page["Items"])
            url, query = page.get("NextPageLink"), None
            if not url:
                return
        raise Unavailable("the pages never end")

    def _choose(self, place: Place, rows: list[_Row]) -> dict[Kind, float]:
        today = datetime.fromtimestamp(self._context.clock.now(), UTC).isoformat()
        region, size = place
        return {
            (row.sku.endswith(" spot"), row.product.endswith(" windows")): row.price
            for row in sorted(rows, key=lambda row: row.since)  # the latest in force wins
            if (row.region or region, row.size or size.lower()) == (region, size.lower())
            and (row.type, row.unit) == ("Consumption", "1 Hour")
            and not _OTHER_PRODUCTS.search(f"{row.product} {row.sku}")
            and 0 < row.price < math.inf
            and row.since <= today
        }
