"""The `kubernetes:` section. Apart from the client, which is slow to import."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from scalebridge.backend import ConfigPath, Settings


class KubernetesSettings(Settings):
    kubeconfig: ConfigPath | None = None
    """A kubeconfig file. Set this or `in_cluster`."""

    context: str | None = None
    """One of its contexts; by default the current one."""

    in_cluster: bool = False
    """Use the pod's service account."""

    namespace: Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")] | None = None
    """Where scalebridge keeps its ConfigMaps; by default the context's or the pod's."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.in_cluster == (self.kubeconfig is not None):
            raise ValueError("set exactly one of `kubeconfig: PATH` and `in_cluster: true`")
        return self
