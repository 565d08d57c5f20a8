"""The operator's overrides for groups of any cloud."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Self, TypeVar

from pydantic import Field, model_validator

from scalebridge.backend import Count, Duration, Labels, Price, Resources, Settings, Taint, Taints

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
        elif isinstance(new, dict):
            new = old | new
        elif isinstance(old, Settings):
            new = _overlay(old, new)
        changes[name] = new
    return under.model_copy(update=changes)
