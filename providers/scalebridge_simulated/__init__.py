"""A cloud that exists only in memory, or as Node objects in a test cluster."""

from scalebridge_simulated.backend import SimulatedBackend

__all__ = ["SimulatedBackend"]
