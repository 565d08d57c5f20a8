"""The autoscaler releases that differ in what they need of a server."""

from collections.abc import Collection
from itertools import groupby

# The first and last release of each run that behaves alike.
_RUNS = (
    *((f"1.{minor}", f"1.{minor}") for minor in range(25, 31)),
    ("1.31", "1.31.3"),
    ("1.31.4", "1.31"),
    ("1.32", "1.32"),
    ("1.33", "1.33"),
    ("1.34", "1.34.1"),
    ("1.34.2", "1.34.2"),
    ("1.34.3", "1.34"),
    ("1.35", "1.35"),
    ("1.36", "1.36"),
)

Releases = frozenset[int]


def span(first: str, last: str) -> Releases:
    start = [run[0] for run in _RUNS].index(first)
    return frozenset(range(start, [run[1] for run in _RUNS].index(last) + 1))


EVERY = span("1.25", "1.36")


def describe(releases: Collection[int]) -> str:
    parts = []
    for inside, run in groupby(range(len(_RUNS)), key=releases.__contains__):
        if inside:
            indexes = list(run)
            first, last = _RUNS[indexes[0]][0], _RUNS[indexes[-1]][1]
            parts.append(first if first == last else f"{first} to {last}")
    return ", ".join(parts) or "none"
