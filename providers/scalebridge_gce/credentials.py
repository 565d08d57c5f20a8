"""Access tokens, from the one source that the operator chose. No default chain is tried."""

import json
import os
import threading
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from google.auth import compute_engine, exceptions, identity_pool
from google.auth.transport.requests import Request
from google.oauth2 import service_account

from scalebridge.backend import Context, Rejected, SettingsError, Unavailable
from scalebridge_gce.settings import AuthSettings, GceSettings

_SCOPES = ["https://www.googleapis.com/auth/compute"]
# The token exchange of workload identity federation takes no narrower scope.
_FEDERATION_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_GOOGLE_HOSTS = (".googleapis.com", ".google.com")
_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"


def new_session(settings: GceSettings) -> requests.Session:
    session = requests.Session()
    # A proxy from the environment would be a host that the settings do not name.
    session.trust_env = not settings.endpoint_url
    if settings.ca_file:
        session.verify = str(settings.ca_file)
    return session


class Tokens:
    def __init__(self, settings: GceSettings, context: Context) -> None:
        self._credentials = _load(settings, context)
        self._hide = context.hide
        self._timeout = settings.request_timeout
        self._lock = threading.Lock()
        self._session = new_session(settings)
        if settings.auth.metadata_server:
            self._session.trust_env = False
        self._transport = Request(self._session)

    def get(self) -> str:
        if not self._lock.acquire(timeout=self._timeout):
            raise Unavailable("cannot get an access token: the token service does not answer")
        try:
            if not self._credentials.valid:
                self._refresh()
            return str(self._credentials.token)
        finally:
            self._lock.release()

    def discard(self, token: str) -> None:
        with self._lock:
            if self._credentials.token == token:
                self._credentials.token = None

    def close(self) -> None:
        self._session.close()

    def _refresh(self) -> None:
        try:
            self._credentials.refresh(self._request)
        except exceptions.GoogleAuthError as error:
            # Further arguments hold the whole reply.
            cause = error.args[0] if error.args else type(error).__name__
            passing = error.retryable or any(
                isinstance(each, exceptions.TransportError) for each in (error, cause)
            )
            kind = Unavailable if passing else Rejected
            raise kind(f"cannot get an access token: {str(cause)[:300]}", code="NoToken") from None
        except (OSError, ValueError, TypeError, KeyError) as error:
            message = f"cannot get an access token: {type(error).__name__} while asking for it"
            raise Unavailable(message, code="NoToken") from None
        if isinstance(self._credentials.token, bytes):
            self._credentials.token = self._credentials.token.decode()
        self._hide(str(self._credentials.token))

    def _request(self, *args: Any, **kwargs: Any) -> Any:
        return self._transport(
            *args, **kwargs | {"timeout": self._timeout, "allow_redirects": False}
        )


def check_auth(auth: AuthSettings) -> None:
    if auth.metadata_server and auth.credentials_file:
        raise SettingsError("set `credentials_file` or `metadata_server`, not both", key="auth")


def _load(settings: GceSettings, context: Context) -> Any:
    check_auth(auth := settings.auth)
    if auth.metadata_server:
        return compute_engine.Credentials()  # type: ignore[no-untyped-call]
    path = auth.credentials_file or os.environ.get(_VARIABLE)
    if not path:
        raise SettingsError(
            "no credentials are chosen; set `auth: {credentials_file: key.json}`, "
            f"`auth: {{metadata_server: true}}` or {_VARIABLE}",
            key="auth",
        )
    try:
        return _from_file(Path(path), settings, context)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        if auth.credentials_file:
            raise SettingsError(
                f"cannot use {path}: {reason}", key="auth.credentials_file"
            ) from None
        raise SettingsError(f"cannot use {path}, from {_VARIABLE}: {reason}", key="auth") from None


def _from_file(path: Path, settings: GceSettings, context: Context) -> Any:
    """The library's own messages may quote the file, so none of them is passed on."""
    try:
        info = json.loads(path.read_bytes())
    except ValueError:
        raise ValueError("it is not JSON") from None
    kind = info.get("type") if isinstance(info, dict) else None
    if kind not in ("service_account", "external_account"):
        raise ValueError("its `type` must be service_account or external_account")
    for key in ("private_key", "client_secret"):
        if isinstance(info.get(key), str):
            context.hide(info[key])

    build: Any
    if kind == "service_account":
        _require(info, "client_email", "private_key", "token_uri")
        # A key can sign its own tokens, which keeps an explicit endpoint the only host.
        at_google = (urlsplit(info["token_uri"]).hostname or "").endswith(_GOOGLE_HOSTS)
        self_signed = at_google and bool(settings.endpoint_url)
        build = service_account.Credentials.from_service_account_info
        options: dict[str, Any] = {"scopes": _SCOPES, "always_use_jwt_access": self_signed}
        fault = "its `private_key` is not a key in PEM form"
    else:
        _require(info, "audience", "subject_token_type", "token_url")
        build = identity_pool.Credentials.from_info
        options = {"scopes": _FEDERATION_SCOPES}
        fault = "its `credential_source` must name the `file` or `url` of a token"
    try:
        return build(info, **options)
    except Exception:
        raise ValueError(fault) from None


def _require(info: dict[str, Any], *keys: str) -> None:
    if missing := [key for key in keys if not (info.get(key) and isinstance(info[key], str))]:
        raise ValueError(f"it has no {', '.join(missing)}")
