"""What AKS does to a node that the scale set does not spell out."""

from collections.abc import Mapping
from decimal import Decimal

from scalebridge.backend import Taint
from scalebridge_azure.resources import Profile

_PREFIX = "kubernetes.azure.com/"
_MIB = 2**20
_FIRST_CORES = (60, 40, 20, 20)  # millicores reserved of each

SPOT_LABELS = {f"{_PREFIX}scalesetpriority": "spot", f"{_PREFIX}priority": "spot"}
SPOT_TAINT = Taint(key=f"{_PREFIX}scalesetpriority", value="spot", effect="NoSchedule")


def is_pool(tags: Mapping[str, str]) -> bool:
    """The older `poolName` tag is no proof: self-managed clusters use it too."""
    return any(name.lower().startswith("aks-managed-") for name in tags)


def predicted_labels(profile: Profile, tags: Mapping[str, str], *, nvidia: bool) -> dict[str, str]:
    folded = {name.lower(): value for name, value in tags.items()}
    storage = "ephemeral" if profile.disk_option == "local" else "managed"
    values = {
        "agentpool": folded.get("aks-managed-poolname") or folded.get("poolname"),
        "storageprofile": storage if profile.os_disk else "",
        "storagetier": profile.disk_tier,
        "accelerator": "nvidia" if nvidia else "",
    }
    return {
        prefix + key: value for key, value in values.items() if value for prefix in ("", _PREFIX)
    }


def reservations(resources: Mapping[str, Decimal], *, windows: bool) -> dict[str, Decimal]:
    """What the kubelet holds back on AKS 1.29 and later, the eviction threshold included."""
    reserved = {}
    if cores := int(resources.get("cpu", 0)):
        millicores = sum(_FIRST_CORES[:cores]) + 10 * max(cores - len(_FIRST_CORES), 0)
        reserved["cpu"] = Decimal(millicores) / 1000
    if memory := resources.get("memory"):
        for_pods = (20 * resources.get("pods", Decimal(110)) + 50) * _MIB
        reserved["memory"] = min(for_pods, memory // 4) + (100 + 2048 * windows) * _MIB
    return reserved
