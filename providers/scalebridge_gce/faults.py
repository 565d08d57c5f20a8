"""Turns Compute Engine's errors into the ones that the core acts on."""

from collections.abc import Sequence

from scalebridge.backend import (
    BackendError,
    Conflict,
    Failure,
    NotFound,
    OutcomeUnknown,
    OutOfCapacity,
    Rejected,
    Throttled,
    Unavailable,
)
from scalebridge_gce.models import Error

TIMEOUT = "Timeout"
DEFAULT_RETRY_AFTER = 5.0


def _has(code: str, *parts: str) -> bool:
    """A reply's reason is spelt quotaExceeded where an operation's code is QUOTA_EXCEEDED."""
    return any(part in code.replace("_", "").lower() for part in parts)


def _is_rate_limit(code: str) -> bool:
    return _has(code, "ratelimit", "rateexceeded")


def _is_capacity(code: str) -> bool:
    return _has(code, "quota", "resourcepoolexhausted", "insufficientcapacity")


def failure_of(errors: Sequence[Error]) -> Failure:
    """Of several errors, the one about stock or quota decides."""
    codes = [error.code for error in errors if error.code] or ["UNKNOWN"]
    code = next(filter(_is_capacity, codes), codes[0])
    message = "; ".join(dict.fromkeys(error.message for error in errors if error.message))
    # Each instance carries its own copy, and the whole list must fit one gRPC message.
    return Failure(code=code, message=message[:500], out_of_capacity=_is_capacity(code))


def classify(
    what: str,
    status: int,
    errors: Sequence[Error],
    *,
    write: bool,
    retry_after: float | None = None,
) -> BackendError:
    failure = failure_of(errors)
    code = failure.code if any(error.code for error in errors) else f"HTTP{status}"
    message = f"{what}: {failure.message or f'HTTP status {status}'}"
    # A rate limit is a 403 like a missing permission, and its message speaks of quota.
    if status == 429 or any(_is_rate_limit(error.code) for error in errors):
        return Throttled(message, retry_after=retry_after or DEFAULT_RETRY_AFTER, code=code)
    if write and failure.out_of_capacity:
        return OutOfCapacity(message, code=code)
    if status >= 500 or status in (408, 499) or _has(code, "internalerror"):
        return (OutcomeUnknown if write else Unavailable)(message, code=code)
    # A bare 404 comes from something else at that address, and says nothing of the group.
    if errors and (status == 404 or _has(code, "notfound")):
        return NotFound(message, code=code)
    if status in (409, 412) or _has(code, "notready", "alreadyexists"):
        return (Conflict if write else Unavailable)(message, code=code)
    return Rejected(message, code=code)
