"""The in-tree provider's tags."""

from collections.abc import Mapping

from scalebridge.backend import TemplateTags, read_template_tags

_PREFIX = "k8s.io/cluster-autoscaler/node-template/"


def read_group_tags(tags: Mapping[str, str]) -> TemplateTags:
    return read_template_tags(tags, _decode)


def read_resource_tags(tags: Mapping[str, str]) -> TemplateTags:
    """Of an EKS node group's tags, only those for resources count."""
    wanted = {name: value for name, value in tags.items() if f"{_PREFIX}resources/" in name}
    return read_template_tags(wanted, _decode)


def nodegroup_of(tags: Mapping[str, str]) -> tuple[str, str]:
    """The EKS cluster and node group, or empty. A cluster's name can be too long for a label."""
    decoded = {_decode(name): value for name, value in tags.items()}
    return decoded.get(("label", "cluster-name"), ""), decoded.get(("label", "nodegroup-name"), "")


def _decode(name: str) -> tuple[str, str] | None:
    if _PREFIX in name:
        kind, _, key = name.partition(_PREFIX)[2].partition("/")
        return kind, key
    if label := name.partition("eks:")[2]:
        return "label", label
    return None
