"""Builds the fleet from a configuration, and brings it in line with a changed one."""

import hashlib
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scalebridge.backend import Backend, Clock, Context, KubernetesConnection, SettingsError
from scalebridge.backend.loading import CannotStart, FailedBackend, guarded
from scalebridge.cli.config import BackendConfig, ConfigFile
from scalebridge.cluster.journal_store import ConfigMapStore
from scalebridge.cluster.settings import KubernetesSettings
from scalebridge.fleet.api import Fleet
from scalebridge.fleet.controller.cluster_controller import ClusterController
from scalebridge.fleet.journal.sqlite_store import SqliteStore
from scalebridge.fleet.journal.store import JournalDown, Store
from scalebridge.fleet.observability.secrets import Secrets
from scalebridge.fleet.runtime import FleetSettings, Runtime

if TYPE_CHECKING:
    from scalebridge.cluster.live import LiveCluster

_Started = dict[str, tuple[BackendConfig, Backend[Any]]]


class Assembly:
    """Nothing is started, and no cloud is called yet. Raises `ConfigError`."""

    def __init__(self, file: ConfigFile, *, dry_run: bool) -> None:
        self.cluster = cluster = _connect(file)
        self.state_dir = file.config.state_dir
        """The setting in force. It can change until the journal is first needed."""

        self._clock, self._dry_run = Clock(), dry_run
        self._shared: defaultdict[object, dict[str, Any]] = defaultdict(dict)
        self._started: _Started = {}
        self._started = self._construct_all(file)
        backends = [backend for _, backend in self._started.values()]
        failed = [backend for backend in backends if isinstance(backend, FailedBackend)]
        if len(failed) == len(backends):
            raise file.document.error(("backends",), "; ".join(each.reason for each in failed))
        self.runtime = Runtime(
            backends,
            self._settings(file),
            clock=self._clock,
            secrets=file.secrets,
            cluster=cluster,
            store=None if dry_run else self._store(file),
        )
        self._open_local_journal(file, self._started)
        self.fleet = Fleet(self.runtime)
        self.controller = ClusterController(self.fleet, cluster, self._clock) if cluster else None
        if cluster:
            self.fleet.metrics.registry.register(cluster)

    def reconfigure(self, file: ConfigFile) -> None:
        """Apply all of it, or raise `ConfigError` and change nothing."""
        started = self._construct_all(file)
        try:
            for index, (name, (_, backend)) in enumerate(started.items()):
                before = self._started.get(name)
                failed_before = before is not None and isinstance(before[1], FailedBackend)
                if isinstance(backend, FailedBackend) and not failed_before:
                    raise file.document.error(("backends", index), backend.reason)
            self._open_local_journal(file, started)
        except Exception:
            self._discard(started, file)
            raise
        self._started = started
        self.runtime.configure([backend for _, backend in started.values()], self._settings(file))

    def _construct_all(self, file: ConfigFile) -> _Started:
        """An unchanged backend is kept, with its caches and all that it knows of its cloud."""
        started: _Started = {}
        try:
            for index, entry in enumerate(self._with_lasting_names(file)):
                before = self._started.get(entry.name)
                if before and before[0] == entry and not isinstance(before[1], FailedBackend):
                    started[entry.name] = before
                else:
                    with file.blame("backends", index):
                        started[entry.name] = entry, self._construct(entry, file)
        except Exception:
            self._discard(started, file)
            raise
        return started

    def _with_lasting_names(self, file: ConfigFile) -> list[BackendConfig]:
        """A default name goes by position, but an entry that only moves is the same backend."""
        entries = list(file.backends)
        unnamed = [index for index, each in enumerate(file.config.backends) if not each.name]
        taken = {entry.name for index, entry in enumerate(entries) if index not in unnamed}
        for old, _ in self._started.values():
            same = next((i for i in unnamed if replace(entries[i], name=old.name) == old), None)
            if same is not None and old.name not in taken:
                entries[same] = old
                unnamed.remove(same)
                taken.add(old.name)
        for index in unnamed:
            kind = file.config.backends[index].type
            names = chain([entries[index].name, kind], (f"{kind}-{n}" for n in count(2)))
            entries[index] = replace(entries[index], name=next(n for n in names if n not in taken))
            taken.add(entries[index].name)
        return entries

    def _construct(self, entry: BackendConfig, file: ConfigFile) -> Backend[Any]:
        context = Context(
            name=entry.name,
            prefix=entry.prefix,
            clock=self._clock,
            kubernetes=self.cluster.client if self.cluster else None,
            read_only=self._dry_run,
        )
        context.hide = partial(file.secrets.add, source=context)
        context.connect = partial(_connect_backend, file.secrets, context)
        if isinstance(kind := entry.kind, CannotStart):
            return FailedBackend(context, file.secrets.scrub(str(kind)))
        context.shared = self._shared[kind]
        try:
            return guarded(
                lambda: kind(entry.settings, context), f"backend {entry.name!r} cannot start"
            )
        except CannotStart as error:
            return FailedBackend(context, file.secrets.scrub(str(error)))

    def _discard(self, started: _Started, file: ConfigFile) -> None:
        for name, each in started.items():
            if each is not self._started.get(name):
                with suppress(CannotStart, SettingsError):
                    guarded(each[1].close, "")
                file.secrets.forget(each[1].context)

    def _settings(self, file: ConfigFile) -> FleetSettings:
        config = file.config
        return FleetSettings(
            policies=config.policies,
            budgets=config.budgets,
            poll_interval=config.poll_interval,
            gpu_label=config.gpu_label,
            pod_prices=config.pod_prices,
            has_expander=config.expander is not None,
            dry_run=self._dry_run,
        )

    def _store(self, file: ConfigFile) -> Store:
        if self.cluster:
            return ConfigMapStore(self.cluster.client)
        return SqliteStore(file.config.state_dir or _default_state_dir(file.path))

    def _open_local_journal(self, file: ConfigFile, started: _Started) -> None:
        """Only once it is needed, so that a cloud in memory leaves nothing on disk."""
        journal = self.runtime.env.journal
        if journal is None or journal.store.shared or journal.is_open:
            return
        working = (each for _, each in started.values() if not isinstance(each, FailedBackend))
        if file.config.state_dir or not all(backend.in_memory for backend in working):
            journal.store = self._store(file)
            try:
                journal.open()
            except JournalDown as error:
                raise file.document.error(("state_dir",), str(error)) from None
            self.state_dir = file.config.state_dir


def _default_state_dir(config_path: Path | None) -> Path:
    """By the path as it is given, not as it resolves: a mounted file's target keeps changing."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    path = Path(os.path.abspath(config_path or "built-in"))  # noqa: PTH100
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:12]
    return Path(home, "scalebridge", f"{path.stem[:40]}-{digest}")


def _connect(file: ConfigFile) -> "LiveCluster | None":
    if file.config.kubernetes is None:
        return None
    from scalebridge.cluster.client import KubernetesClient
    from scalebridge.cluster.live import LiveCluster

    with file.blame("kubernetes"):
        return LiveCluster(KubernetesClient(file.config.kubernetes, file.secrets))


def _connect_backend(
    secrets: Secrets, owner: Context, kubeconfig: Path | None, context: str | None
) -> KubernetesConnection:
    from scalebridge.cluster.client import KubernetesClient

    settings = KubernetesSettings(kubeconfig=kubeconfig, context=context, in_cluster=not kubeconfig)
    return KubernetesClient(settings, secrets, source=owner)
