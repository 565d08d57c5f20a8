"""Requests to an API server, and what each failure means to the core."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from scalebridge.backend import (
    Clock,
    Kubernetes,
    KubernetesError,
    RetryAfterGate,
    classify,
    never_sent,
)
from scalebridge_clusterapi.objects import Json

# A JSON patch whose test fails gets this status, as does an invalid value.
UNPROCESSABLE = "Unprocessable"
_CODES = {401: "Unauthorized", 403: "Forbidden", 422: UNPROCESSABLE}


class Api:
    def __init__(self, client: Callable[[], Kubernetes], clock: Clock) -> None:
        self._client = client
        self._gate = RetryAfterGate(clock)

    def get(self, path: str) -> Json:
        with self._call(write=False) as client:
            return client.request("GET", path)

    def items(self, path: str, params: Mapping[str, str] | None = None) -> Iterator[Json]:
        with self._call(write=False) as client:
            yield from client.list(path, params)

    def patch(self, path: str, body: Json | list[Json]) -> Json:
        """A list is a JSON patch, and a mapping a merge patch."""
        form = "json" if isinstance(body, list) else "merge"
        with self._call(write=True) as client:
            return client.request(
                "PATCH",
                path,
                body=body,
                params={"fieldManager": "scalebridge"},
                content_type=f"application/{form}-patch+json",
            )

    def delete(self, path: str, preconditions: Json) -> None:
        with self._call(write=True) as client:
            client.request("DELETE", path, body={"preconditions": preconditions})

    @contextmanager
    def _call(self, *, write: bool) -> Iterator[Kubernetes]:
        with self._gate.guard(write):
            try:
                yield self._client()
            except KubernetesError as error:
                raise classify(
                    error.status,
                    str(error),
                    write=write,
                    sent=not never_sent(error),
                    code=_CODES.get(error.status or 0),
                    retry_after=error.retry_after,
                ) from None
