"""Builds the fleet from a configuration."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from scalebridge.backend import Backend, Clock, Context
from scalebridge.backend.loading import CannotStart, FailedBackend, guarded
from scalebridge.cli.config import BackendConfig, ConfigFile
from scalebridge.fleet.fleet import Fleet, FleetSettings
from scalebridge.fleet.secrets import Secrets
from scalebridge.fleet.steward import Steward

if TYPE_CHECKING:
    from scalebridge.cluster.live import LiveCluster


@dataclass(frozen=True, slots=True)
class Parts:
    fleet: Fleet
    cluster: "LiveCluster | None"
    steward: Steward | None


def assemble(file: ConfigFile, *, dry_run: bool) -> Parts:
    """Nothing is started, and nothing is called yet."""
    cluster = _connect(file)
    clock, config, secrets = Clock(), file.config, file.secrets
    backends = []
    for index, entry in enumerate(file.backends):
        context = Context(
            name=entry.name,
            prefix=entry.prefix,
            clock=clock,
            kubernetes=cluster.client if cluster else None,
            read_only=dry_run,
            hide=secrets.add,
        )
        with file.blame("backends", index):
            backends.append(_construct(entry, context, secrets))
    failed = [backend for backend in backends if isinstance(backend, FailedBackend)]
    if len(failed) == len(backends):
        raise file.document.error(("backends",), "; ".join(backend.reason for backend in failed))
    settings = FleetSettings(
        policies=config.policies,
        poll_interval=config.poll_interval,
        gpu_label=config.gpu_label,
        pod_prices=config.pod_prices,
        dry_run=dry_run,
    )
    fleet = Fleet(backends, settings, clock=clock, secrets=secrets, cluster=cluster)
    if cluster is None:
        return Parts(fleet, None, None)
    fleet.metrics.registry.register(cluster)
    return Parts(fleet, cluster, Steward(fleet, cluster, clock))


def _connect(file: ConfigFile) -> "LiveCluster | None":
    if file.config.kubernetes is None:
        return None
    from scalebridge.cluster.client import KubernetesClient
    from scalebridge.cluster.live import LiveCluster

    with file.blame("kubernetes"):
        client = KubernetesClient(file.config.kubernetes)
    for secret in client.secrets:
        file.secrets.add(secret)
    return LiveCluster(client)


def _construct(entry: BackendConfig, context: Context, secrets: Secrets) -> Backend[Any]:
    if isinstance(kind := entry.kind, CannotStart):
        return FailedBackend(context, secrets.scrub(str(kind)))
    try:
        return guarded(
            lambda: kind(entry.settings, context), f"backend {entry.name!r} cannot start"
        )
    except CannotStart as error:
        return FailedBackend(context, secrets.scrub(str(error)))
