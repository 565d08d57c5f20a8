"""The `type: gce` entry of the configuration file."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from scalebridge.backend import ConfigPath, Duration, Settings
from scalebridge_gce.links import PROJECT, REGION, ZONE

_ENDPOINT = r"https?://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::[1-9][0-9]{0,4})?(?:/[\w./-]*)?"


def _like(pattern: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"write it like {example}")
        return text

    return AfterValidator(check)


Zone = Annotated[str, _like(ZONE, "us-central1-a")]


class AuthSettings(Settings):
    credentials_file: ConfigPath | None = None
    """A service account key, or a workload identity federation configuration."""

    metadata_server: bool = False
    """The service account of the VM, or of the pod under GKE's workload identity."""


class GceSettings(Settings):
    project: Annotated[str, _like(PROJECT, "my-project: the id, not the display name")] = ""
    zone: Zone = ""
    zones: tuple[Zone, ...] = ()
    region: Annotated[str, _like(REGION, "us-central1")] = ""
    discovery: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    auth: AuthSettings = AuthSettings()
    endpoint_url: Annotated[str, _like(_ENDPOINT, "https://host, with no user name or query")] = ""
    ca_file: ConfigPath | None = None
    request_timeout: Annotated[Duration, Field(gt=0)] = 20.0
