"""The `type: clusterapi` entry of `backends:`."""

import os
import re
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import PlainValidator, ValidationError, model_validator

from scalebridge.backend import ConfigPath, Settings, SettingsError, check_label
from scalebridge_clusterapi.names import DNS_NAME, Name, Version

_EXAMPLE = "clusterapi:namespace=default,clusterName=shop"
_VARIABLES = {
    "api_group": "CAPI_GROUP",
    "api_version": "CAPI_VERSION",
    "default_arch": "CAPI_SCALE_ZERO_DEFAULT_ARCH",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class DiscoverySpec:
    """One value of `--node-group-auto-discovery`. An empty part matches anything."""

    namespace: str = ""
    cluster_name: str = ""
    labels: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, text: object) -> Self:
        if not isinstance(text, str) or not text.strip().startswith("clusterapi:"):
            raise ValueError(f'write each as one string, like "{_EXAMPLE}"')
        pairs: dict[str, str] = {}
        for pair in filter(str.strip, text.partition(":")[2].split(",")):
            key, equals, value = map(str.strip, pair.partition("="))
            if not equals:
                raise ValueError(f"{pair!r} is not KEY=VALUE; write it like {_EXAMPLE}")
            if pairs.setdefault(key, value) != value:
                raise ValueError(f"{key} is given twice; use one entry for each value")
        for key in pairs.keys() & {"namespace", "clusterName"}:
            # An empty one, as from an unset variable, would select every cluster.
            if not re.fullmatch(DNS_NAME, pairs[key]):
                raise ValueError(f"{key} must be a lower-case Kubernetes name, not {pairs[key]!r}")
        namespace, cluster_name = pairs.pop("namespace", ""), pairs.pop("clusterName", "")
        for key, value in pairs.items():
            check_label(key, value)
        return cls(namespace=namespace, cluster_name=cluster_name, labels=tuple(pairs.items()))


class ClusterApiSettings(Settings):
    """Serves the objects that have the autoscaler's size annotations."""

    discovery: tuple[
        Annotated[DiscoverySpec, PlainValidator(DiscoverySpec.parse, json_schema_input_type=str)],
        ...,
    ] = ()
    """`clusterapi:namespace=N,clusterName=C,LABEL=VALUE`, with any of those parts. An object
    must match one entry. By default, all do."""

    kubeconfig: ConfigPath | None = None
    """The management cluster's, if that is not the cluster of `kubernetes:`. It is read again
    when it changes."""

    context: str | None = None
    """One of its contexts; by default the current one."""

    in_cluster: bool = False
    """The management cluster is the pod's own, and `kubernetes:` names another."""

    api_group: Name | None = None
    """`cluster.x-k8s.io` or `machine.openshift.io`. By default `CAPI_GROUP`, or those that
    the cluster has."""

    api_version: Version | None = None
    """By default `CAPI_VERSION`, or the one that the cluster prefers."""

    default_arch: Literal["amd64", "arm64", "ppc64le", "s390x"] | None = None
    """For a group that does not tell its own. By default `CAPI_SCALE_ZERO_DEFAULT_ARCH`, or
    `amd64`."""

    # Their sources honour the mark. Cluster API's contract for pools does not ask for it.
    pools_honoring_marks: tuple[str, ...] = (
        "AzureMachinePool",
        "DevMachinePool",
        "DockerMachinePool",
    )
    """Kinds of infrastructure pool whose provider deletes the marked Machine. Others only grow."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.kubeconfig and self.in_cluster:
            raise ValueError("set only one of `kubeconfig` and `in_cluster`")
        if self.context and not self.kubeconfig:
            raise ValueError("`context` names a context of `kubeconfig`; set that too")
        return self

    def with_variables(self) -> Self:
        """With the in-tree provider's variables under the keys that are not set."""
        found = {}
        for key, variable in _VARIABLES.items():
            if getattr(self, key) is None and (value := os.environ.get(variable, "").strip()):
                try:
                    self.model_validate({key: value})
                except ValidationError as error:
                    message = f"{variable} is {value!r}: {error.errors()[0]['msg']}"
                    raise SettingsError(message, key=key) from None
                found[key] = value
        return self.model_copy(update=found)
