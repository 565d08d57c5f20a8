"""The backend for Azure virtual machine scale sets."""

from scalebridge_azure.backend import AzureBackend
from scalebridge_azure.settings import AzureSettings

__all__ = ["AzureBackend", "AzureSettings"]
