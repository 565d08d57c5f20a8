"""The `type: azure` entry of the configuration file."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from scalebridge.backend import ConfigPath, Duration, Settings

Method = Literal["client_secret", "certificate", "workload_identity", "managed_identity"]


def _url(*schemes: str) -> AfterValidator:
    def check(text: str) -> str:
        parts = urlsplit(text)
        plain = not (parts.query or parts.fragment or "@" in parts.netloc)
        if parts.scheme not in schemes or not parts.hostname or parts.port == 0 or not plain:
            raise ValueError("write an address like https://host, with no user name or query")
        return text.rstrip("/")

    return AfterValidator(check)


def _short_for(key: str) -> BeforeValidator:
    """Lets a single value stand for a mapping with only `key`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str | bool) else value)


class AuthSettings(Settings):
    method: Method | None = None
    """Needed only where no secret, certificate or token file says which it is."""

    tenant_id: str = ""
    client_id: str = ""
    client_secret: SecretStr | None = None
    certificate_file: ConfigPath | None = None
    certificate_password: SecretStr | None = None
    federated_token_file: ConfigPath | None = None


class CloudSettings(Settings):
    name: str = ""
    arm_endpoint: Annotated[str, _url("https")] = ""
    authority_host: Annotated[str, _url("https")] = ""
    token_audience: str = ""
    api_version: str = Field(default="2026-04-01", pattern=r"^\d{4}-\d\d-\d\d(-preview)?$")
    ca_file: ConfigPath | None = None


class PricingSettings(Settings):
    enabled: bool = True
    endpoint: Annotated[str, _url("https", "http")] = ""


class AzureSettings(Settings):
    """What is left unset comes from the environment, or else from `cloud_config`."""

    cloud_config: ConfigPath | None = None
    subscription_id: str = ""
    resource_group: str = ""
    location: str = ""
    vm_type: str = ""
    discovery: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    auth: AuthSettings = AuthSettings()
    cloud: Annotated[CloudSettings, _short_for("name")] | None = None
    pricing: Annotated[PricingSettings, _short_for("enabled")] | None = None
    force_delete: bool | None = None
    predict_labels: bool | None = None
    aks_reservations: bool = True
    vm_list_ttl: Duration | None = None
    request_timeout: Annotated[Duration, Field(gt=0)] = 20.0
