"""CoreWeave NodePools."""

from scalebridge_coreweave.backend import CoreWeaveBackend
from scalebridge_coreweave.settings import CoreWeaveSettings

__all__ = ["CoreWeaveBackend", "CoreWeaveSettings"]
