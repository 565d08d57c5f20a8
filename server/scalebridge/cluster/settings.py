"""The `kubernetes:` section. Apart from the client, which is slow to import."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from scalebridge.backend import ConfigPath, Settings


class KubernetesSettings(Settings):
    kubeconfig: ConfigPath | None = None
    context: str | None = None
    in_cluster: bool = False
    namespace: Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")] | None = None

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.in_cluster == (self.kubeconfig is not None):
            raise ValueError("set exactly one of `kubeconfig: PATH` and `in_cluster: true`")
        return self
