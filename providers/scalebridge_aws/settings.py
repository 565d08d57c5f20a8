"""The `type: aws` entry of the configuration file."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr

from scalebridge.backend import Duration, Settings


def _endpoint(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("write a URL that starts with http:// or https://")
    if url.username is not None or url.query or url.fragment:
        raise ValueError("an endpoint takes no user name, query or fragment")
    return text


class AuthSettings(Settings):
    access_key_id: str = Field(min_length=1)
    secret_access_key: SecretStr = Field(min_length=1)
    session_token: SecretStr | None = None


class AwsSettings(Settings):
    region: str = ""
    endpoint_url: Annotated[str, AfterValidator(_endpoint)] | None = None
    discovery: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    profile: str = ""
    auth: AuthSettings | None = None
    request_timeout: Annotated[Duration, Field(gt=0)] = 20.0
