"""Provider ids, as the cloud controller manager writes them on nodes."""

import re

_RESOURCE_GROUP = re.compile(r"(?<=/resourceGroups/)[^/]+", re.IGNORECASE)
_UNIFORM = re.compile(
    r"azure://(/.+)/virtualMachineScaleSets/([^/]+)/virtualMachines/[0-9]+", re.IGNORECASE
)


def provider_id(arm_id: str) -> str:
    """Only the resource group is lower-cased: ARM varies its case, and nodes never do."""
    return "azure://" + _RESOURCE_GROUP.sub(lambda match: match[0].lower(), arm_id, count=1)


def arm_id(provider_id: str) -> str:
    return provider_id.removeprefix("azure://")


def deletion_id(provider_id: str) -> str:
    """The instance number in a Uniform set, the VM's name in a Flexible one."""
    return provider_id.rpartition("/")[2]


def uniform_set(provider_id: str, compute_path: str) -> str | None:
    """The scale set that a Uniform id names, if it is in this resource group."""
    match = _UNIFORM.fullmatch(provider_id)
    return match[2] if match and match[1].lower() == compute_path.lower() else None
