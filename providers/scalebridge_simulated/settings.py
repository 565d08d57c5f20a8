"""The simulated cloud's settings."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from scalebridge.backend import Count, Duration, Labels, Machine, Price, Resources, Settings, Taints

MOST_MACHINES = 100_000

Chance = Annotated[float, Field(ge=0, le=1)]


class DraSettings(Settings):
    driver: Annotated[str, Field(pattern=r"^[a-z0-9][-a-z0-9.]{0,62}$")]
    devices: Annotated[int, Field(ge=1, le=128)] = 1


class GroupSettings(Settings):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]{0,199}$")]
    min: Count = 0
    max: Count = 10
    size: Annotated[Count, Field(le=MOST_MACHINES)] | None = None
    resources: Resources = {}
    reserved: Resources = {}
    labels: Labels = {}
    taints: Taints = ()
    hourly_price: Price | None = None
    boot: Duration = 0
    devices_after: Duration = 0
    early_devices: Resources = {}
    dra: DraSettings | None = None
    actual_resources: Resources = {}
    image: str = ""
    stock: Count | None = None
    quota: Count | None = None

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min {self.min} is above max {self.max}; lower min or raise max")
        if self.size is None and self.min > MOST_MACHINES:
            raise ValueError(f"min is above the {MOST_MACHINES} machines that can be simulated")
        if self.size is not None and self.size > self.max:
            raise ValueError(f"size {self.size} is above max {self.max}; lower size or raise max")
        return self

    def machine(self) -> Machine:
        return Machine(
            resources=self.resources,
            reserved=self.reserved,
            labels=self.labels,
            taints=self.taints,
            instance_type="simulated",
            image=self.image,
            dra_driver=self.dra.driver if self.dra else "",
            hourly_price=self.hourly_price,
        )


class Outage(Settings):
    after: Duration = 0
    lasts: Duration | None = None
    mode: Literal["fail", "hang"] = "fail"


class Failures(Settings):
    reads: Chance = 0
    writes: Chance = 0
    lost_replies: Chance = 0
    seed: int = 0
    outage: Outage | None = None


class SimulatedSettings(Settings):
    groups: list[GroupSettings]
    latency: Duration = 0
    failures: Failures = Failures()

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        seen: dict[str, int] = {}
        for index, group in enumerate(self.groups):
            if (first := seen.setdefault(group.name, index)) != index:
                raise ValueError(
                    f"groups[{first}] and groups[{index}] have the duplicate name "
                    f"{group.name!r}; rename one"
                )
        return self
