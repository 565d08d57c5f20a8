"""Which groups are served, in the syntax of the in-tree provider's flags."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from scalebridge.backend import (
    BackendError,
    Context,
    NamedGroup,
    NotFound,
    SettingsError,
    Unavailable,
)
from scalebridge_aws.api import Api, Reply, batches
from scalebridge_aws.asg import AutoScalingGroup, tags_of
from scalebridge_aws.settings import AwsSettings

_EXAMPLE = "asg:tag=k8s.io/cluster-autoscaler/enabled"
_PAGE = 100
# Ten times the default quota of a region.
_MOST_GROUPS = 5000
_NEAR_MISS_INTERVAL = 600.0


class Discovery:
    def __init__(self, settings: AwsSettings, api: Api, context: Context) -> None:
        self._api = api
        self._context = context
        self._wanted, self._named = read_selection(settings)
        self._explained_at = -math.inf

    def list(self, known: Iterable[str]) -> dict[str, AutoScalingGroup | BackendError]:
        found = self._by_name(self._named)
        # A request with neither names nor filters would return every group in the region.
        if self._wanted:
            found |= self._find(Filters=[_filter(*tag) for tag in self._wanted.items()])
        # A listing that is cut short, or a search by tag that trails, must not cost a group.
        found |= self._by_name(name for name in known if name not in found)
        for name in self._named.keys() - found.keys():
            self._context.warn_once(f"group {name} is in `nodes`, but not in this AWS region")
        if self._wanted and not found:
            tags = ", ".join(f"{k}={v}" if v else k for k, v in self._wanted.items())
            self._context.warn_once(f"no Auto Scaling group has all of these tags: {tags}")
        return found

    def read(self, name: str) -> AutoScalingGroup:
        asked_at = self._context.clock.monotonic()
        for found, raw, seen_at in self._describe(AutoScalingGroupNames=[name]):
            if found == name:
                if not self._selects(name, raw):
                    raise NotFound(f"Auto Scaling group {name} no longer has the discovery tags")
                return AutoScalingGroup.read(raw, seen_at, asked_at)
        raise NotFound(f"there is no Auto Scaling group {name}")

    def bounds(self, group: AutoScalingGroup) -> tuple[int, int]:
        own = group.min_size, group.max_size
        if not (named := self._named.get(group.name)):
            return own
        low, high = (min(max(size, own[0]), own[1]) for size in (named.min_size, named.max_size))
        if (low, high) != (named.min_size, named.max_size):
            self._context.warn_once(
                f"group {group.name}: `nodes` asks for {named.min_size} to {named.max_size}, but "
                f"AWS allows it {own[0]} to {own[1]}, so {low} to {high} is used"
            )
        return low, high

    def explain_near_misses(self) -> None:
        """Now and then, name the groups that have every tag but not the wanted value."""
        now = self._context.clock.monotonic()
        if not any(self._wanted.values()) or now < self._explained_at + _NEAR_MISS_INTERVAL:
            return
        self._explained_at = now
        filters = [_filter(key, "") for key in self._wanted]
        for name, raw, _ in self._describe(Filters=filters, IncludeInstances=False):
            tags = tags_of(raw)
            if name not in self._named and self._wanted.keys() <= tags.keys():
                for key in self._unmet(tags):
                    self._context.warn_once(
                        f"group {name} is not served: its tag {key} is {tags[key]!r}, "
                        f"and discovery wants {self._wanted[key]!r}"
                    )

    def _by_name(self, names: Iterable[str]) -> dict[str, AutoScalingGroup | BackendError]:
        found: dict[str, AutoScalingGroup | BackendError] = {}
        for batch in batches([*names], _PAGE):
            found |= self._find(AutoScalingGroupNames=batch)
        return found

    def _find(self, **query: Any) -> dict[str, AutoScalingGroup | BackendError]:
        asked_at = self._context.clock.monotonic()
        found: dict[str, AutoScalingGroup | BackendError] = {}
        for name, raw, seen_at in self._describe(**query):
            try:
                if self._selects(name, raw):
                    found[name] = AutoScalingGroup.read(raw, seen_at, asked_at)
            except BackendError as error:
                found[name] = error
        return found

    def _selects(self, name: str, raw: Reply) -> bool:
        if name not in self._named and not all(tag.get("Key") for tag in raw.get("Tags", [{}])):
            raise Unavailable("AWS described it without its tags")
        return name in self._named or bool(self._wanted and not self._unmet(tags_of(raw)))

    def _unmet(self, tags: Mapping[str, str]) -> tuple[str, ...]:
        wanted = self._wanted.items()
        return tuple(k for k, value in wanted if k not in tags or value not in ("", tags[k]))

    def _describe(self, **query: Any) -> Iterator[tuple[str, Reply, float]]:
        operation, key = "DescribeAutoScalingGroups", "AutoScalingGroups"
        for page in self._api.pages(
            "autoscaling", operation, key, _MOST_GROUPS, MaxRecords=_PAGE, **query
        ):
            for raw in page[key]:
                if not (name := raw.get("AutoScalingGroupName")):
                    raise Unavailable(f"{operation} got a malformed reply: a group has no name")
                yield name, raw, self._api.time_of(page)


def _filter(key: str, value: str) -> Reply:
    return {"Name": f"tag:{key}" if value else "tag-key", "Values": [value or key]}


def read_selection(settings: AwsSettings) -> tuple[dict[str, str], dict[str, NamedGroup]]:
    """The tags that a group must have, and the groups that are named."""
    wanted, named = _parse_selectors(settings.discovery), _parse_names(settings.nodes)
    if not (wanted or named):
        raise SettingsError(
            f'no group is selected; set discovery: ["{_EXAMPLE}"] or nodes: ["0:5:name"]',
            key="discovery",
        )
    return wanted, named


def _parse_selectors(selectors: tuple[str, ...]) -> dict[str, str]:
    """As in-tree, a group needs the tags of all selectors. An empty value matches any."""
    wanted: dict[str, str] = {}
    for index, selector in enumerate(selectors):
        setting = f"discovery.{index}"
        head, _, tags = selector.strip().partition("=")
        pairs = [tag.partition("=") for tag in tags.split(",")]
        if head != "asg:tag" or not all(key.strip() for key, _, _ in pairs):
            message = f"{selector!r} is not a selector; write it like {_EXAMPLE},team=ml"
            raise SettingsError(message, key=setting)
        for spaced_key, _, value in pairs:
            key = spaced_key.strip()
            if (earlier := wanted.get(key)) and value not in ("", earlier):
                raise SettingsError(
                    f"tag {key} cannot be both {earlier!r} and {value!r}: "
                    "a group must match every selector",
                    key=setting,
                )
            wanted[key] = earlier or value
    return wanted


def _parse_names(entries: tuple[str, ...]) -> dict[str, NamedGroup]:
    named: dict[str, NamedGroup] = {}
    for index, entry in enumerate(entries):
        try:
            group = NamedGroup.parse(entry)
            if named.setdefault(group.name, group) != group:
                raise ValueError(f"group {group.name} is named twice, with different bounds")
        except ValueError as error:
            raise SettingsError(str(error), key=f"nodes.{index}") from None
    return named
