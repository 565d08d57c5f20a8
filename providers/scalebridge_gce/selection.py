"""Which groups are served, and within which bounds: a group has none of its own."""

import re
from dataclasses import dataclass

from scalebridge.backend import NamedGroup, SettingsError
from scalebridge_gce.links import NAME, GroupRef
from scalebridge_gce.settings import GceSettings

_RULE_FORM = "mig:namePrefix=PREFIX,min=0,max=10"


@dataclass(frozen=True, slots=True)
class Bounds:
    min_size: int
    max_size: int


@dataclass(frozen=True, slots=True)
class Rule:
    text: str
    pattern: re.Pattern[str]
    bounds: Bounds


class Selection:
    def __init__(self, settings: GceSettings) -> None:
        self.project = settings.project
        self.region = settings.region
        self.zones = [zone for zone in dict.fromkeys((settings.zone, *settings.zones)) if zone]
        self.rules: list[Rule] = []
        self.named: dict[GroupRef, Bounds] = {}
        for key, add in (("discovery", self._add_rule), ("nodes", self._add_named)):
            for index, text in enumerate(getattr(settings, key)):
                try:
                    add(text)
                except ValueError as error:
                    raise SettingsError(str(error), key=f"{key}.{index}") from None

        if not (self.rules or self.named):
            message = f"no group is selected; set `discovery` to [{_RULE_FORM!r}], or set `nodes`"
            raise SettingsError(message, key="discovery")
        if self.region and self.zones:
            raise SettingsError("set either `region` or its zones, not both", key="region")
        if self.rules and not self.project:
            raise SettingsError("discovery needs the project to look in", key="project")
        if self.rules and not (self.region or self.zones):
            raise SettingsError("discovery needs `zone`, `zones` or `region`", key="zone")

    def bounds(self, ref: GroupRef) -> Bounds | None:
        """A named group's own, or else those of the last rule that matches."""
        if ref in self.named or ref.project != self.project:
            return self.named.get(ref)
        return next((r.bounds for r in reversed(self.rules) if r.pattern.fullmatch(ref.name)), None)

    def _add_rule(self, text: str) -> None:
        kind, _, rest = text.strip().partition(":")
        if kind != "mig":
            raise ValueError(f"{text!r} is not a discovery rule; write it like {_RULE_FORM}")
        values = {"namePrefix": "", "min": "0", "max": "0"}
        for item in rest.split(","):
            key, equals, value = item.partition("=")
            if key not in values or not equals:
                raise ValueError(f"{item!r} is not part of a rule; write it like {_RULE_FORM}")
            if key != "namePrefix" and not re.fullmatch(r"[0-9]{1,9}", value):
                raise ValueError(f"{key} must be a count, not {value!r}")
            values[key] = value
        bounds = Bounds(int(values["min"]), int(values["max"]))
        if not values["namePrefix"]:
            raise ValueError(f"{text!r} needs a namePrefix")
        if bounds.max_size < max(bounds.min_size, 1):
            raise ValueError(f"{text!r} needs a max that is at least 1, and at least its min")
        try:
            pattern = re.compile(f"^{values['namePrefix']}.+")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(
                f"the namePrefix of {text!r} is no regular expression: {error}"
            ) from None
        self.rules.append(Rule(text, pattern, bounds))

    def _add_named(self, text: str) -> None:
        named = NamedGroup.parse(text)
        ref = GroupRef.parse(named.name)
        if not ref and re.fullmatch(NAME, named.name) and self.project and len(self.zones) == 1:
            ref = GroupRef(self.project, self.zones[0], named.name)
        if "/regions/" in named.name:
            raise ValueError(
                f"{named.name} is a regional group, whose next zone cannot be known; "
                "use one zonal group per zone"
            )
        if not ref:
            raise ValueError(
                f"{named.name!r} is not like {GroupRef('PROJECT', 'ZONE', 'NAME').id}; "
                "a bare name needs `project` and one `zone`"
            )
        if ref in self.named:
            raise ValueError(f"group {ref.name} in {ref.zone} is named twice; keep one")
        self.named[ref] = Bounds(named.min_size, named.max_size)
