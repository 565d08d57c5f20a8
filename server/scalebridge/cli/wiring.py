"""Builds the fleet from a configuration."""

from typing import TYPE_CHECKING, Any

from scalebridge.backend import Backend, Clock, Context, Kubernetes, SettingsError
from scalebridge.cli.config import BackendConfig, ConfigFile
from scalebridge.fleet.fleet import Fleet, FleetSettings
from scalebridge.fleet.secrets import Secrets

if TYPE_CHECKING:
    from scalebridge.cluster.client import KubernetesClient


def connect(file: ConfigFile, secrets: Secrets) -> "KubernetesClient | None":
    if file.config.kubernetes is None:
        return None
    from scalebridge.cluster.client import KubernetesClient

    with file.blame("kubernetes"):
        client = KubernetesClient(file.config.kubernetes)
    for secret in client.secrets:
        secrets.add(secret)
    return client


def build_fleet(
    file: ConfigFile, secrets: Secrets, kubernetes: Kubernetes | None, *, dry_run: bool
) -> Fleet:
    for secret in file.secrets():
        secrets.add(secret)
    clock, config = Clock(), file.config
    backends = []
    for index, entry in enumerate(file.backends):
        context = Context(
            name=entry.name,
            prefix=entry.prefix,
            clock=clock,
            kubernetes=kubernetes,
            hide=secrets.add,
        )
        with file.blame("backends", index):
            backends.append(_construct(entry, context, secrets))
    settings = FleetSettings(
        policies=config.policies,
        poll_interval=config.poll_interval,
        gpu_label=config.gpu_label,
        pod_prices=config.pod_prices,
        dry_run=dry_run,
    )
    return Fleet(backends, settings, clock=clock, secrets=secrets)


def _construct(entry: BackendConfig, context: Context, secrets: Secrets) -> Backend[Any]:
    try:
        return entry.kind(entry.settings, context)
    except SettingsError as error:
        raise SettingsError(secrets.scrub(str(error)), key=error.key) from None
    except Exception as error:
        cause = secrets.scrub(f"{type(error).__name__}: {error}")
        raise SettingsError(f"backend {entry.name!r} cannot start: {cause}") from None
