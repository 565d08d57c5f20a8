"""The connection to the API server. lightkube supplies kubeconfig and authentication."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import httpx2 as httpx
from lightkube.config import client_adapter
from lightkube.config.kubeconfig import KubeConfig, SingleConfig

from scalebridge.backend import (
    Clock,
    KubernetesError,
    SettingsError,
    Unavailable,
    follow_pages,
    parse_retry_after,
    read_json,
)
from scalebridge.cluster.settings import KubernetesSettings

_TIMEOUT = 10
_WATCH_SECONDS = 60
# Parsing holds the GIL, so small pages with a pause between them keep calls quick.
_PAGE_SIZE = 50
_MOST_PAGES = 20_000
_BACKLOG_GAP, _BATCH_SECONDS = 0.02, 0.4


class KubernetesClient:
    """Implements `scalebridge.backend.Kubernetes`."""

    def __init__(self, settings: KubernetesSettings) -> None:
        try:
            config = _load(settings)
            parameters = client_adapter.ConnectionParams(timeout=httpx.Timeout(_TIMEOUT))
            self._http = client_adapter.Client(config, parameters)
        except SettingsError:
            raise
        except Exception as error:
            # Only the kind of a parser's error: its text quotes the file, credentials and all.
            cause = error if isinstance(error, OSError) else type(error).__name__
            if settings.in_cluster:
                message = f"no service account is mounted ({cause}); outside a pod, use kubeconfig"
                raise SettingsError(message, key="in_cluster") from None
            message = f"{settings.kubeconfig} is unusable ({cause}); check it with kubectl"
            raise SettingsError(message, key="kubeconfig") from None
        self.namespace = settings.namespace or config.namespace
        self.secrets = (
            [s for s in (config.user.token, config.user.password) if s] if config.user else []
        )

    def request(
        self,
        method: str,
        path: str,
        *,
        body: object = None,
        params: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> dict[str, Any]:
        headers = {"Content-Type": content_type}
        try:
            response = self._http.request(method, path, json=body, params=params, headers=headers)
            if response.is_success and isinstance(reply := read_json(response.content), dict):
                return reply
        except Exception as error:  # a credential plugin can raise anything
            raise KubernetesError(f"{method} {path}: {type(error).__name__}: {error}") from None
        raise _failure(f"{method} {path}", response)

    def pages(self, path: str, params: Mapping[str, str] | None = None) -> Iterator[dict[str, Any]]:
        query = {"limit": str(_PAGE_SIZE), **(params or {})}

        def fetch(token: str) -> tuple[dict[str, Any], str | None]:
            page = self.request("GET", path, params=query | ({"continue": token} if token else {}))
            if not isinstance(page.get("items"), list):
                raise KubernetesError(f"GET {path}: the answer is not a list")
            return page, page.get("metadata", {}).get("continue")

        try:
            yield from follow_pages(f"GET {path}", fetch, most_pages=_MOST_PAGES)
        except Unavailable as error:
            raise KubernetesError(str(error)) from None

    def watch(self, path: str, params: Mapping[str, str]) -> Iterator[dict[str, Any]]:
        """Yield events until the server ends the watch."""
        query = {"watch": "true", "timeoutSeconds": str(_WATCH_SECONDS), **params}
        # A server that has gone silent is told from a quiet one by its missing that end.
        timeout = httpx.Timeout(_TIMEOUT, read=_WATCH_SECONDS + _TIMEOUT)
        try:
            with self._http.stream("GET", path, params=query, timeout=timeout) as response:
                if not response.is_success:
                    response.read()
                    raise _failure(f"watch {path}", response)
                # Not iter_lines, which also splits at separators that JSON allows in strings.
                rest = b""
                has_more = partial(
                    response.extensions["network_stream"].get_extra_info, "is_readable"
                )
                for chunk in _in_batches(response.iter_bytes(), has_more):
                    *lines, rest = (rest + chunk).split(b"\n")
                    yield from map(json.loads, lines)
        except KubernetesError:
            raise
        except Exception as error:
            raise KubernetesError(f"watch {path}: {type(error).__name__}: {error}") from None

    def list(self, path: str, params: Mapping[str, str] | None = None) -> Iterator[dict[str, Any]]:
        for page in self.pages(path, params):
            yield from page["items"]


def _in_batches(chunks: Iterator[bytes], has_more: Callable[[], bool]) -> Iterator[bytes]:
    """Gather a steady trickle, as waking for a heartbeat costs several times more than reading it.

    A backlog, and an event after a quiet spell, pass at once.
    """
    asked = time.monotonic()
    for chunk in chunks:
        waited = time.monotonic() - asked
        # The wait alone does not tell: it may have been for the GIL.
        if _BACKLOG_GAP < waited < _BATCH_SECONDS and not has_more():
            time.sleep(_BATCH_SECONDS - waited)
        yield chunk
        asked = time.monotonic()


def _load(settings: KubernetesSettings) -> SingleConfig:
    if settings.kubeconfig is None:
        source = KubeConfig.from_service_account()
    elif settings.kubeconfig.is_file():
        source = KubeConfig.from_file(settings.kubeconfig)
    else:
        message = f"{settings.kubeconfig} is not a file; correct the path"
        raise SettingsError(message, key="kubeconfig")
    if (settings.context or source.current_context) not in source.contexts:
        known = ", ".join(source.contexts) or "it has none"
        message = f"name one of the contexts in {settings.kubeconfig} ({known})"
        raise SettingsError(message, key="context")
    config = source.get(settings.context)
    assert config is not None
    return config


def _failure(request: str, response: httpx.Response) -> KubernetesError:
    try:
        message = response.json()["message"]
    except (ValueError, KeyError, TypeError):
        message = response.reason_phrase
    return KubernetesError(
        f"{request}: {response.status_code} {message}",
        status=response.status_code,
        retry_after=parse_retry_after(response.headers.get("Retry-After"), Clock()),
    )
