"""What a group is, once policy has been laid over what its cloud reports."""

from dataclasses import dataclass, replace
from decimal import Decimal

from scalebridge.backend import Group, Machine, Options, is_device
from scalebridge.fleet.policy import Policy, merge_taints

NVIDIA_GPU = "nvidia.com/gpu"


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    min_size: int
    max_size: int
    machine: Machine
    options: Options
    policy: Policy

    devices: dict[str, Decimal]
    """The extended resources that its nodes end up with."""

    problem: str
    """Why no usable template can be made, or empty."""

    warnings: tuple[str, ...]


def make_profile(group_id: str, group: Group, described: Machine, policy: Policy) -> Profile:
    warnings = []
    min_size = group.min_size if policy.min is None else policy.min
    max_size = group.max_size if policy.max is None else policy.max
    if min_size > max_size:
        # The maximum caps the bill, so it is the one that stands.
        warnings.append(f"min {min_size} is above max {max_size}, so min is taken as {max_size}")
        min_size = max_size

    machine = replace(
        described,
        resources={**described.resources, **policy.resources},
        reserved={**described.reserved, **policy.reserved},
        labels={**described.labels, **policy.labels},
        taints=merge_taints(described.taints, policy.taints),
        hourly_price=policy.hourly_price or described.hourly_price,
    )
    capacity, allocatable = machine.capacity(), machine.allocatable()

    problem = ""
    if missing := [name for name in ("cpu", "memory") if not capacity.get(name)]:
        problem = (
            f"it cannot scale from zero, as its {' and '.join(missing)} cannot be found out "
            f"({machine.problem or 'the backend gives none'}); describe the machine in a policy: "
            f'{{match: "{group_id}", resources: {{cpu: 8, memory: 32Gi}}}}'
        )
    elif spent := [name for name in ("cpu", "memory", "pods") if not allocatable[name]]:
        problem = f"no {' or '.join(spent)} is left for pods; lower `reserved` or raise `resources`"
    if problem or machine.problem:
        warnings.append(problem or machine.problem)

    return Profile(
        min_size=min_size,
        max_size=max_size,
        machine=machine,
        options=replace(group.options, **policy.options.model_dump(exclude_none=True)),
        policy=policy,
        devices={name: count for name, count in allocatable.items() if count and is_device(name)},
        problem=problem,
        warnings=tuple(warnings),
    )
