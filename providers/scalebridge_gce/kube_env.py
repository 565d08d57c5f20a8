"""The `kube-env` metadata item. It also holds keys and tokens, so no message quotes it whole."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal

import yaml

from scalebridge.backend import Rejected, Taint, TemplateTags, parse_quantity, read_template_tags

_RESOURCE_LABEL = "clusterautoscaler-nodetemplate-resources."
_KINDS = {
    "node_labels": "label",
    "extended_resources": "resources",
    "autoscaling_options": "autoscaling-options",
}
_CHOICES = {
    "os": ("linux", "windows"),
    "arch": ("amd64", "arm64"),
    "os_distribution": ("cos", "ubuntu", "windows_ltsc", "windows_sac"),
}
_EVICTION_SIGNALS = {"memory.available": "memory", "nodefs.available": "ephemeral-storage"}


@dataclass(frozen=True, slots=True)
class Threshold:
    amount: Decimal = Decimal(0)
    percent: Decimal = Decimal(0)

    def of(self, capacity: Decimal | int) -> int:
        return int(self.amount + capacity * self.percent / 100)


@dataclass(slots=True, kw_only=True)
class KubeEnv:
    tags: TemplateTags = field(default_factory=TemplateTags)
    kube_reserved: dict[str, Decimal] = field(default_factory=dict)
    eviction: dict[str, Threshold] = field(default_factory=dict)
    os: str = ""
    arch: str = ""
    os_distribution: str = ""
    local_ssds: int = 0
    storage_on_boot_disk: bool = True


def read_kube_env(text: str) -> KubeEnv:
    """A malformed item is skipped, and named in `tags.problems`."""
    problems: list[str] = []
    variables = _variables(text, problems)

    def pairs(name: str) -> Iterator[tuple[str, str]]:
        for item in _split(variables.get(name, ""), ","):
            key, equals, value = item.partition("=")
            if equals:
                yield key, value
            else:
                problems.append(f"{name} item {item!r} is ignored: write it as key=value")

    tags = {f"{name} {key}": value for name in _KINDS for key, value in pairs(name)}
    for name, value in list(tags.items()):
        if name.startswith(prefix := f"node_labels {_RESOURCE_LABEL}"):
            tags[f"extended_resources {name.removeprefix(prefix)}"] = value
    env = KubeEnv(tags=read_template_tags(tags, _decode))

    def skip(name: str, item: str, reason: object) -> None:
        problems.append(f"{name} item {item!r} is ignored: {reason}")

    # Not tags, which go by key: a node may carry one key with several effects.
    for item in _split(variables.get("node_taints", ""), ","):
        try:
            env.tags.taints.append(Taint.parse(item))
        except ValueError as error:
            skip("node_taints", item, error)
    for key, value in pairs("kube_reserved"):
        try:
            if key in ("cpu", "memory", "ephemeral-storage"):
                amount = parse_quantity(value)
                env.kube_reserved[key] = amount if key == "cpu" else Decimal(int(amount))
        except ValueError as error:
            skip("kube_reserved", key, error)
    # The kubelet's own flag has `<` where this variable has `=`.
    variables["evictionHard"] = variables.get("evictionHard", "").replace("<", "=")
    for key, value in pairs("evictionHard"):
        try:
            if key in _EVICTION_SIGNALS:
                env.eviction[_EVICTION_SIGNALS[key]] = _threshold(value)
        except ValueError as error:
            skip("evictionHard", key, error)
    for name, choices in _CHOICES.items():
        if (value := variables.get(name, "").removesuffix("_containerd")) in choices:
            setattr(env, name, value)
        elif value:
            skip(name, value, f"use one of {', '.join(choices)}")
    if re.fullmatch(
        r"[0-9]{1,3}", count := variables.get("ephemeral_storage_local_ssd_count", "0")
    ):
        env.local_ssds = int(count)
    else:
        skip("ephemeral_storage_local_ssd_count", count, "it is not a count")
    env.storage_on_boot_disk = variables.get("BLOCK_EPH_STORAGE_BOOT_DISK") != "true"
    env.tags.problems += problems
    return env


def _variables(text: str, problems: list[str]) -> dict[str, str]:
    """The items of AUTOSCALER_ENV_VARS, over the older variables that they replaced."""
    try:
        # This loader builds only text, lists and mappings.
        document = yaml.load(text, yaml.BaseLoader) or {}
    # PyYAML lets the last two through for an escape beyond Unicode.
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise Rejected(f"its kube-env is not valid YAML{where}", code="BadKubeEnv") from None
    if not isinstance(document, dict):
        raise Rejected("its kube-env is not a mapping of names to values", code="BadKubeEnv")

    def scalar(name: str) -> str:
        if isinstance(value := document.get(name, ""), str):
            return value
        problems.append(f"{name} is ignored: it must be one string")
        return ""

    flag = re.search(r"--kube-reserved=(\S+)", scalar("KUBELET_TEST_ARGS"))
    found: dict[str, str] = {}
    for number, item in enumerate(_split(scalar("AUTOSCALER_ENV_VARS"), ";"), 1):
        name, equals, value = item.partition("=")
        if equals:
            found.setdefault(name.strip(), value.strip(" \"'"))
        else:
            problems.append(f"item {number} of AUTOSCALER_ENV_VARS is ignored: it has no '='")
    return {
        "node_labels": scalar("NODE_LABELS"),
        "node_taints": scalar("NODE_TAINTS"),
        "kube_reserved": flag[1] if flag else "",
    } | found


def _split(text: str, separator: str) -> list[str]:
    return [item.strip() for item in text.split(separator) if item.strip()]


def _decode(name: str) -> tuple[str, str]:
    variable, _, key = name.partition(" ")
    return _KINDS[variable], key


def _threshold(text: str) -> Threshold:
    if not text.endswith("%"):
        return Threshold(amount=parse_quantity(text))
    if (percent := parse_quantity(text[:-1])) > 100:
        raise ValueError(f"{text!r} is above 100%")
    return Threshold(percent=percent)
