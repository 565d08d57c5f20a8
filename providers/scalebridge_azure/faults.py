"""Azure's errors, sorted by what to do next."""

import re
from collections.abc import Iterator

from scalebridge.backend import (
    BackendError,
    Conflict,
    Failure,
    NotFound,
    OutcomeUnknown,
    OutOfCapacity,
    Rejected,
    Unavailable,
)

_NO_CAPACITY = {
    "allocationfailed",
    "zonalallocationfailed",
    "overconstrainedallocationrequest",
    "overconstrainedzonalallocationrequest",
    "skunotavailable",
    "quotaexceeded",
    "subnetisfull",
}
_BUSY = {
    "conflict",
    "anotheroperationinprogress",
    "conflictingconcurrentwritenotallowed",
    "operationpreempted",
    "retryableerror",
}
# OperationNotAllowed covers quota, a busy set and much else. Only its message tells which.
_QUOTA = re.compile(r"quota|LowPriorityCores", re.IGNORECASE)
_IN_PROGRESS = re.compile(r"in progress|another operation|concurrent", re.IGNORECASE)
_LONGEST_MESSAGE = 600


def failure(code: str, message: str) -> Failure:
    quota = code.lower() == "operationnotallowed" and bool(_QUOTA.search(message))
    return Failure(
        code=code,
        message=" ".join(message.split())[:_LONGEST_MESSAGE],
        out_of_capacity=quota or code.lower() in _NO_CAPACITY,
    )


def read_failure(body: object, fallback_code: str) -> Failure:
    """Read ARM's `{"error": ...}`. A lack of capacity may be wrapped in a vaguer error."""
    found = list(_nested(body.get("error", body) if isinstance(body, dict) else None))
    found.sort(key=lambda candidate: not candidate.out_of_capacity)
    return found[0] if found else Failure(code=fallback_code)


def _nested(error: object) -> Iterator[Failure]:
    if isinstance(error, dict):
        if isinstance(code := error.get("code"), str) and code:
            yield failure(code, str(error.get("message") or ""))
        if isinstance(details := error.get("details"), list):
            for detail in details:
                yield from _nested(detail)


def refusal(action: str, status: int, cause: Failure, *, write: bool) -> BackendError:
    """The error for any unsuccessful reply but a 429."""
    code = cause.code.lower()
    busy = code in _BUSY or (status == 409 and _IN_PROGRESS.search(cause.message))
    kind: type[BackendError]
    if status == 401:
        kind = Unavailable  # the next attempt has a new token
    elif status == 404:
        kind = NotFound
    elif status == 408 or not 400 <= status < 500:
        kind = OutcomeUnknown if write else Unavailable
    elif write and cause.out_of_capacity:
        kind = OutOfCapacity
    elif status == 412 or busy:
        kind = Conflict if write else Unavailable
    else:
        kind = Rejected
    return kind(describe(action, status, cause), code=cause.code)


def describe(action: str, status: int, cause: Failure) -> str:
    detail = f": {cause.message}" if cause.message else ""
    return f"cannot {action}: Azure answered {status} {cause.code}{detail}"
