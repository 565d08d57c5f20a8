"""Reads long replies without holding up the autoscaler's calls."""

import json
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from scalebridge.backend.errors import Unavailable
from scalebridge.backend.limits import ReplyTooLarge

T = TypeVar("T")

_PAGE_PAUSE = 0.002
# Not a shorter switch interval, whose timers would make every call slower on a virtual machine.
_STINT, _BREATH = 0.0005, 0.0002


def follow_pages(
    what: str,
    fetch: Callable[[str], tuple[T, str | None]],
    *,
    most_pages: int = 1000,
    most_items: float = math.inf,
    count: Callable[[Any], int] = len,
) -> Iterator[T]:
    """Yield each page of a listing, or raise `Unavailable` at a limit or a repeated token.

    `fetch` takes a page's token or link ("" for the first), and returns it with the next one's.
    If you keep the items, bound their memory with `most_items`; `count` tells a page's number.
    """
    token, seen, items = "", set[str](), 0
    while token not in seen:
        if len(seen) >= most_pages:
            message = f"{what}: the list is over the limit of {most_pages:,} pages"
            raise Unavailable(message, code="TooManyPages")
        seen.add(token)
        page, following = fetch(token)
        if most_items < math.inf and (items := items + count(page)) > most_items:
            message = f"{what}: the list is over the limit of {most_items:,.0f} items"
            raise Unavailable(message, code="TooManyItems")
        yield page
        if not following:
            return
        token = following
        time.sleep(_PAGE_PAUSE)  # parsing holds the GIL, which the autoscaler's calls need too
    raise Unavailable(f"{what}: the pages never end", code="EndlessPages")


class Pacer:
    """Pass each item of a long computation through one, and it pauses now and then.

    Otherwise each of the many times that a call needs the GIL, it must wrest it from that thread.
    """

    def __init__(self) -> None:
        self._pause_at = time.perf_counter() + _STINT

    def __call__(self, item: T) -> T:
        if time.perf_counter() > self._pause_at:
            time.sleep(_BREATH)
            self._pause_at = time.perf_counter() + _STINT
        return item


def read_json(content: bytes, most_containers: float = 1_000_000) -> Any:
    """Parse a large reply without holding up the autoscaler's calls. Raises `ValueError`."""
    # Parsed, an empty list or object takes some twenty times its bytes.
    if sum(map(content.count, (b"[", b"{"))) > most_containers:
        raise ReplyTooLarge(f"the reply is over the limit of {most_containers:,} lists and objects")
    try:
        return json.loads(content, object_hook=Pacer())
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
