"""The GPULabel key: the autoscaler holds a node that has it as unready until a GPU appears."""

from collections.abc import Iterable, Sequence

from scalebridge.fleet.profile import NVIDIA_GPU, Profile

OUR_GPU_LABEL = "scalebridge/gpu"


def choose_gpu_label(cloud_labels: Sequence[str | None], profiles: Iterable[Profile]) -> str:
    """The cloud's own key where that is safe, as its nodes carry it from the start."""
    if len(set(cloud_labels)) == 1 and not any(map(needs_own_label, profiles)):
        return cloud_labels[0] or OUR_GPU_LABEL
    return OUR_GPU_LABEL


def needs_own_label(profile: Profile) -> str:
    """Why this group's nodes must not register with the key, or empty."""
    if profile.machine.dra_driver:
        return "its devices come through DRA"
    if others := sorted(profile.required.keys() - {NVIDIA_GPU}):
        return f"it has {', '.join(others)}"
    policy, cards = profile.policy, profile.described.capacity().get(NVIDIA_GPU)
    if policy.time_slices > 1 or (cards and (policy.devices or {}).get(NVIDIA_GPU, 0) > cards):
        # The autoscaler would stop waiting at the first one, before the card has been divided.
        return "its GPUs are divided"
    if profile.policy.warmup.settle:
        return "it has a settle time"
    return ""


def gpu_label_value(profile: Profile) -> str | None:
    """None for every device but `nvidia.com/gpu`, the only one that all releases know."""
    if NVIDIA_GPU in profile.devices and not profile.machine.dra_driver:
        return profile.machine.gpu_model or "nvidia"
    return None
