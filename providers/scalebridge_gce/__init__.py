"""Google Compute Engine managed instance groups."""

from scalebridge_gce.backend import GceBackend
from scalebridge_gce.settings import GceSettings

__all__ = ["GceBackend", "GceSettings"]
