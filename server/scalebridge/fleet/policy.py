"""The operator's overrides for groups of any cloud."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, Field, model_validator

from scalebridge.backend import (
    Count,
    Duration,
    Labels,
    Price,
    Resources,
    Settings,
    Taint,
    Taints,
    is_device,
)
from scalebridge.backend.settings import LabelValue

S = TypeVar("S", bound=Settings)
Fraction = Annotated[float, Field(ge=0, le=1)]


class OptionsPolicy(Settings):
    scale_down_utilization_threshold: Fraction | None = None
    scale_down_gpu_utilization_threshold: Fraction | None = None
    scale_down_unneeded_time: Duration | None = None
    scale_down_unready_time: Duration | None = None
    max_node_provision_time: Annotated[Duration, Field(gt=0)] | None = None
    zero_or_max_node_scaling: bool | None = None
    ignore_daemonsets_utilization: bool | None = None


class WarmupPolicy(Settings):
    enabled: bool = True
    settle: Duration = 0
    timeout: Annotated[Duration, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.timeout is not None and self.settle >= self.timeout:
            raise ValueError("settle must be shorter than timeout; raise timeout")
        return self


class DraPolicy(Settings):
    driver: Annotated[str, Field(pattern=r"^[-a-zA-Z0-9.]{0,63}$")] | None = None
    device_classes: tuple[str, ...] = ()
    start_from_zero: bool = False
    start_after: Duration = 120.0


def _only_devices(resources: dict[str, Any]) -> dict[str, Any]:
    if others := [name for name in resources if not is_device(name)]:
        raise ValueError(f"{others[0]} is not a device; put it under `resources`")
    return resources


class Policy(Settings):
    match: Annotated[str, Field(min_length=1)]
    min: Count | None = None
    max: Count | None = None
    labels: Labels = {}
    taints: Taints = ()
    resources: Resources = {}
    reserved: Resources = {}
    hourly_price: Price | None = None
    options: OptionsPolicy = OptionsPolicy()
    force_options: bool = False
    devices: Annotated[Resources, AfterValidator(_only_devices)] | None = None
    time_slices: Annotated[int, Field(ge=1, le=10_000)] = 1
    dra: DraPolicy = DraPolicy()
    warmup: WarmupPolicy = WarmupPolicy()
    balance: Annotated[LabelValue, Field(min_length=1)] | None = None
    learn: bool = True

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min {self.min} is above max {self.max}; lower min or raise max")
        return self

    def matches(self, group_id: str) -> bool:
        return fnmatchcase(group_id, self.match)


def policy_for(group_id: str, policies: Sequence[Policy]) -> Policy:
    """Merge the matching entries key by key; later ones win."""
    merged = Policy(match="*")
    for policy in policies:
        if policy.matches(group_id):
            merged = _overlay(merged, policy)
    return merged


def merge_taints(under: Sequence[Taint], over: Sequence[Taint]) -> tuple[Taint, ...]:
    """A node may carry one key several times, but only once per effect."""
    return tuple({(taint.key, taint.effect): taint for taint in (*under, *over)}.values())


def _overlay(under: S, over: S) -> S:
    changes = {}
    for name in over.model_fields_set:
        old, new = getattr(under, name), getattr(over, name)
        if name == "taints":
            new = merge_taints(old, new)
        elif isinstance(new, dict) and name != "devices":
            new = old | new
        elif isinstance(old, Settings):
            new = _overlay(old, new)
        changes[name] = new
    return under.model_copy(update=changes)
