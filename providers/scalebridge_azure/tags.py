"""Node-template tags. A tag's name cannot hold '/', so `_` stands for it, and `~2` for `_`."""

import re

_TEMPLATE_TAG = re.compile(
    r"k8s\.io_cluster-autoscaler_node-template_([^_]*)_?(.*)", re.IGNORECASE | re.DOTALL
)


def decode_tag(name: str) -> tuple[str, str] | None:
    # Searched for, not anchored: in-tree finds the prefix anywhere in the name.
    if not (match := _TEMPLATE_TAG.search(name)):
        return None
    kind, key = match[1].lower(), match[2].replace("_", "/")
    # In-tree reads `~2` in a resource as '/'. That gives a valid name only if there is no other.
    if kind == "resources" and "/" not in key:
        key = key.replace("~2", "/", 1)
    return kind, key.replace("~2", "_")
