"""Describes the node that a group would add."""

from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal

from scalebridge.backend import (
    BackendError,
    CapacityType,
    Context,
    Machine,
    NotFound,
    PriceLookup,
    Rejected,
    usable_price,
)
from scalebridge_hetzner import kubelet
from scalebridge_hetzner.catalogue import FOR_DESCRIPTIONS, Catalogue, Missing
from scalebridge_hetzner.models import LocalPrice, ServerType
from scalebridge_hetzner.settings import HetznerGroup, HetznerSettings

# The cloud controller manager's fixed table, from when the API had data centres.
_ZONES = {
    "ash": "ash-dc1",
    "fsn1": "fsn1-dc14",
    "hel1": "hel1-dc2",
    "hil": "hil-dc1",
    "nbg1": "nbg1-dc3",
    "sin": "sin-dc1",
}
# A little under what guests report: 3,814 MiB of "4 GB", and 7,751 MiB of "8 GB".
_MIB_PER_GB, _KERNEL_MIB = 975, 110
_OTHER_PARTITIONS = 1_500_000_000


class Templates:
    def __init__(self, catalogue: Catalogue, settings: HetznerSettings, context: Context) -> None:
        self._catalogue, self._settings, self._context = catalogue, settings, context

    def describe(self, group: HetznerGroup, user_data: str) -> Machine:
        location = group.location
        machine = Machine(
            resources={},
            labels={
                "csi.hetzner.cloud/location": location,
                "instance.hetzner.cloud/provided-by": "cloud",
                **group.template_labels(),
            },
            instance_type=group.server_type,
            region=location,
            zone=_ZONES.get(location, location) if self._settings.zone_label else "",
            capacity_type=CapacityType.ON_DEMAND,
        )
        try:
            server_type = self._catalogue.server_type(group.server_type)
        except Missing as error:
            return replace(machine, problem=str(error), out_of_stock=True)

        image, problem = "", ""
        try:
            image = self._catalogue.image(group, server_type, FOR_DESCRIPTIONS)
            self._catalogue.references(group, FOR_DESCRIPTIONS)
        except (Rejected, NotFound) as error:
            problem = str(error)
        offer, text = server_type.offer_in(location), kubelet.readable(user_data)
        capacity = _capacity(server_type)
        price, lookup = self._price(group, server_type)
        return replace(
            machine,
            resources={**capacity, "pods": kubelet.max_pods(text)},
            reserved=kubelet.reserved(text, capacity),
            arch="arm64" if server_type.architecture == "arm" else "amd64",
            image=image,
            hourly_price=price,
            price_lookup=lookup,
            out_of_stock=bool(problem) or offer is None or offer.available is False,
            problem=problem or _offer_problem(server_type, location),
        )

    def _price(
        self, group: HetznerGroup, server_type: ServerType
    ) -> tuple[float | None, PriceLookup]:
        if not (price := _price_in(server_type.prices, group.location)):
            return None, "done"
        wanted = {"ipv4": group.public_ipv4, "ipv6": group.public_ipv6}
        try:
            addresses = self._catalogue.address_prices() if any(wanted.values()) else ()
        except BackendError as error:
            self._context.log.warning("group %s has no price for now: %s", group.name, error)
            return None, "failed"
        price += sum(_price_in(a.prices, group.location) for a in addresses if wanted.get(a.type))
        return usable_price(round(price * self._settings.exchange_rate, 12)), "done"


def _capacity(server_type: ServerType) -> dict[str, Decimal]:
    mebibytes = max(int(server_type.memory * _MIB_PER_GB) - _KERNEL_MIB, 0)
    return {
        "cpu": Decimal(server_type.cores),
        "memory": Decimal(mebibytes << 20),
        "ephemeral-storage": Decimal(max(int(server_type.disk * 1e9) - _OTHER_PARTITIONS, 0)),
    }


def _price_in(prices: Iterable[LocalPrice], location: str) -> float:
    return next((each.price_hourly.net for each in prices if each.location == location), 0)


def _offer_problem(server_type: ServerType, location: str) -> str:
    name = server_type.name
    if not (offer := server_type.offer_in(location)):
        others = ", ".join(each.location for each in server_type.prices) or "none"
        return f"{name} is not sold in {location}; use another type, or one of: {others}"
    if offer.deprecation:
        end = f"{offer.deprecation.unavailable_after:%F}"
        return f"{name} is not sold in {location} after {end}; move the group to another type"
    return ""
