"""The `type: coreweave` entry of `backends:`."""

from collections import Counter
from typing import Annotated

from pydantic import AfterValidator, PlainValidator

from scalebridge.backend import Labels, NamedGroup, Settings, check_label


def _named(value: object) -> NamedGroup:
    if not isinstance(value, str):
        raise ValueError('write a pool as one string, like "0:5:gpu"')
    named = NamedGroup.parse(value)
    # Nodes carry their pool's name in a label, so no pool can have any other kind of name.
    check_label("name", named.name)
    return named


def _distinct(pools: tuple[NamedGroup, ...]) -> tuple[NamedGroup, ...]:
    names = Counter(pool.name for pool in pools)
    if twice := next((name for name in names if names[name] > 1), None):
        raise ValueError(f"pool {twice!r} is named twice; keep one")
    return pools


class CoreWeaveSettings(Settings):
    """With neither `nodes` nor `match_labels`, the pools with `autoscaling: true` are served."""

    nodes: Annotated[
        tuple[Annotated[NamedGroup, PlainValidator(_named, json_schema_input_type=str)], ...],
        AfterValidator(_distinct),
    ] = ()
    """`MIN:MAX:NAME`. These bounds replace the pool's own."""

    match_labels: Labels = {}
    """Pools that have all these labels, within their `minNodes` and `maxNodes`."""

    keep_queued: bool = True
    """Wait for an order that CoreWeave has queued. `false` reports it as a stock-out, so the
    autoscaler cancels it and tries another group."""
