"""List prices from the Product Catalog, looked up in the background."""

from contextlib import suppress
from functools import partial

from scalebridge.backend import (
    BackendError,
    BackgroundReads,
    Context,
    PriceLookup,
    StaleCache,
    usable_price,
)
from scalebridge_scaleway.api import Api
from scalebridge_scaleway.models import Amount, Pool, Reply, parse

_PATH = "/product-catalog/v2alpha1/public-catalog/products"
_TTL = 6 * 3600.0
# GPU servers are priced by the minute.
_IN_AN_HOUR = {"second": 3600, "minute": 60, "hour": 1}


class _Money(Reply):
    units: Amount = 0
    nanos: Amount = 0


class _Price(Reply):
    retail_price: _Money = _Money()


class _Measure(Reply):
    unit: str = ""
    size: Amount = 1


class _Instance(Reply):
    offer_id: str = ""


class _Properties(Reply):
    instance: _Instance = _Instance()


class _Product(Reply):
    price: _Price = _Price()
    unit_of_measure: _Measure = _Measure()
    properties: _Properties = _Properties()

    @property
    def hourly_price(self) -> float:
        money, measure = self.price.retail_price, self.unit_of_measure
        units_an_hour = _IN_AN_HOUR.get(measure.unit, 0) / (measure.size or 1)
        return round((money.units + money.nanos / 1e9) * units_an_hour, 9)


class _Products(Reply):
    products: list[_Product]


class Prices:
    def __init__(self, api: Api, context: Context) -> None:
        self._api, self._context = api, context
        self._cache = StaleCache[float](context, longest_pause=600)
        self._reads = BackgroundReads(context, at_once=2)

    def close(self) -> None:
        self._reads.close()

    def of(self, pool: Pool) -> tuple[float, PriceLookup]:
        """Euros an hour, or 0 if there is no price. It never waits."""
        key = (pool.zone, pool.server_type)
        self._reads.start(key, partial(self._refresh, key))
        return self._known(key)

    def _known(self, key: tuple[str, str]) -> tuple[float, PriceLookup]:
        if (price := self._cache.peek(key)) is not None:
            return price, "done"
        return 0, "failed" if self._cache.has_failed(key) else "pending"

    def _refresh(self, key: tuple[str, str]) -> None:
        before = self._known(key)
        with suppress(BackendError):
            self._cache.get(key, _TTL, partial(self._look_up, *key))
        if self._known(key) != before:
            self._context.refresh()

    def _look_up(self, zone: str, server_type: str) -> float:
        query = {"product_types": "instance", "zone": zone, "api_ids": server_type}
        try:
            products = parse(_Products, self._api.get(_PATH, query)[0], _PATH).products
        except BackendError as error:
            self._context.warn_once(f"prices cannot be read from the Product Catalog: {error}")
            raise
        matching = [p for p in products if p.properties.instance.offer_id.upper() == server_type]
        return max((usable_price(each.hourly_price) or 0 for each in matching), default=0.0)
