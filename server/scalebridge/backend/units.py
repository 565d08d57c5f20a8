"""Kubernetes quantities and Go durations."""

import re
from decimal import ROUND_CEILING, Context, Decimal

_BINARY = {f"{letter}i": Decimal(1024**power) for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {letter: Decimal(1000) ** power for power, letter in enumerate("num kMGTPE", -3)}
_NUMBER = r"(?:[0-9]{1,24}(?:\.[0-9]{0,24})?|\.[0-9]{1,24})"
_QUANTITY = re.compile(rf"(\+?{_NUMBER}(?:[eE][+-]?[0-9]{{1,2}}$)?)([KMGTPE]i|[numkMGTPE])?")
_MILLI = Decimal("0.001")
_LARGEST = 2**63 - _MILLI
# The default of 28 digits would round before we do, and maybe down.
_EXACT = Context(prec=80)

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_SPAN = re.compile(rf"({_NUMBER})({'|'.join(_SECONDS)})")
_LONGEST_DURATION = (2**63 - 1) // 10**9  # the wire counts nanoseconds in an int64


def parse_quantity(value: str | int | float | Decimal) -> Decimal:
    """Read a non-negative quantity, rounding up to thousandths as Kubernetes does."""
    match = _QUANTITY.fullmatch(str(value).strip())
    if not match:
        raise ValueError(f"{value!r} is not a quantity; write it like 8, 500m, 32Gi or 1.5Gi")
    number, suffix = match.groups(" ")
    amount = _EXACT.multiply(Decimal(number), _BINARY.get(suffix) or _DECIMAL[suffix])
    if amount > _LARGEST:
        raise ValueError(f"{value!r} is too large; a quantity must be below 8Ei")
    amount = amount.quantize(_MILLI, ROUND_CEILING)
    return Decimal(int(amount)) if amount % 1 == 0 else amount.normalize()


def format_quantity(amount: Decimal) -> str:
    if amount % 1:
        return f"{int(amount * 1000)}m"
    if amount >= _BINARY["Mi"]:  # smaller amounts are counts, and 1Ki pods reads badly
        for suffix, unit in reversed(_BINARY.items()):
            if amount % unit == 0:
                return f"{int(amount / unit)}{suffix}"
    return str(int(amount))


def parse_duration(text: str) -> float:
    """Read a non-negative Go duration, such as `90s` or `1m30s`, as seconds."""
    compact = text.strip()
    if compact == "0":
        return 0.0
    if not 0 < len(compact) <= 64 or _SPAN.sub("", compact):
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 1m30s or 2h")
    seconds = float(sum(float(number) * _SECONDS[unit] for number, unit in _SPAN.findall(compact)))
    if seconds > _LONGEST_DURATION:
        raise ValueError(f"{text!r} is too long; a duration must be under 292 years")
    return seconds
