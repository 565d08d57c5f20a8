"""VM sizes, from the Resource SKUs API."""

import math
import threading
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction

from pydantic import Field

from scalebridge.backend import BackendError, Context, Throttled, Unavailable
from scalebridge_azure.arm import Arm
from scalebridge_azure.resources import Lower, Named, Region, Resource, at

_API_VERSION = "2021-07-01"
_REFRESH = 6 * 3600.0
_REFRESH_FOR_UNKNOWN_SIZE = 900.0
_FIRST_RETRY, _LONGEST_RETRY = 2.0, 600.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Size:
    name: str
    cpus: int
    memory: int
    gpus: int
    arm: bool

    restricted: bool
    """The subscription may not use it in this region."""

    restricted_zones: frozenset[str]


class _Capability(Resource):
    name: Lower
    value: str = ""


class _Restriction(Resource):
    type: Lower = ""
    zones: tuple[str, ...] = Field((), validation_alias=at("restrictionInfo.zones"))


class _Sku(Named):
    locations: tuple[Region, ...] = ()
    capabilities: tuple[_Capability, ...] = ()
    restrictions: tuple[_Restriction, ...] = ()

    def size(self) -> Size:
        has = {capability.name: capability.value for capability in self.capabilities}
        size = Size(
            name=self.name,
            # A constrained size lists its parent's cores as vCPUs.
            cpus=int(has.get("vcpusavailable") or has.get("vcpus", "")),
            memory=int(Decimal(has.get("memorygb", "")) * 2**30),
            # A share of a card is still one device to Kubernetes.
            gpus=math.ceil(Fraction(has.get("gpus") or 0)),
            arm=has.get("cpuarchitecturetype", "").lower() == "arm64",
            restricted=any(limit.type == "location" for limit in self.restrictions),
            restricted_zones=frozenset(z for limit in self.restrictions for z in limit.zones),
        )
        if min(size.cpus, size.memory) <= 0 or size.gpus < 0:
            raise ValueError(self.name)
        return size


@dataclass
class _Region:
    sizes: dict[str, Size] = field(default_factory=dict)
    loaded_at: float = float("-inf")
    retry_at: float = float("-inf")
    backoff: float = _FIRST_RETRY
    problem: str = ""
    lock: threading.Lock = field(default_factory=threading.Lock)

    def find(self, name: str) -> Size | None:
        key = name.lower()
        return self.sizes.get(key) or self.sizes.get(key.removesuffix("_promo"))


class Catalogue:
    def __init__(self, arm: Arm, context: Context) -> None:
        self._arm, self._context = arm, context
        self._regions: dict[str, _Region] = {}

    def find(self, location: str, name: str) -> Size | None:
        """None if Azure does not list the size. Raises if the catalogue has never been read."""
        region = self._regions.setdefault(location, _Region())
        # Whoever has an answer already does not wait for another thread's refresh.
        if region.lock.acquire(blocking=region.find(name) is None):
            try:
                now = self._context.clock.monotonic()
                lifetime = _REFRESH if region.find(name) else _REFRESH_FOR_UNKNOWN_SIZE
                if now - region.loaded_at >= lifetime and now >= region.retry_at:
                    self._refresh(location, region)
            finally:
                region.lock.release()
        if not region.sizes:
            raise Unavailable(region.problem)
        return region.find(name)

    def _refresh(self, location: str, region: _Region) -> None:
        clock = self._context.clock
        try:
            # Merged, so that a size which drops out of the list keeps its template.
            region.sizes = region.sizes | self._load(location)
            region.loaded_at, region.backoff = clock.monotonic(), _FIRST_RETRY
        except BackendError as error:
            asked = error.retry_after if isinstance(error, Throttled) else None
            region.problem = str(error)
            region.retry_at = clock.monotonic() + (asked or region.backoff)
            region.backoff = min(region.backoff * 2, _LONGEST_RETRY)
            if region.sizes:
                self._context.warn_once(f"keeping the VM sizes last read: {error}")

    def _load(self, location: str) -> dict[str, Size]:
        action = f"list the VM sizes of {location}"
        url = self._arm.url(
            f"{self._arm.subscription}/providers/Microsoft.Compute/skus",
            {"api-version": _API_VERSION, "$filter": f"location eq '{location}'"},
        )
        sizes: dict[str, Size] = {}
        for page in self._arm.pages(action, url):
            for raw in page:
                if isinstance(raw, dict) and raw.get("resourceType") == "virtualMachines":
                    try:
                        sku = _Sku.model_validate(raw)
                        if location in (sku.locations or [location]):
                            sizes[sku.name.lower()] = sku.size()
                    except (ValueError, ArithmeticError):
                        continue  # only a set of this size is affected, and it is told so
        if not sizes:
            raise Unavailable(f"cannot {action}: the reply holds none")
        return sizes
