"""Applies a changed configuration file to the running service."""

import threading
from pathlib import Path

import structlog
from prometheus_client import Gauge

from scalebridge.cli.config import ConfigFile
from scalebridge.cli.document import ConfigError, read_file
from scalebridge.cli.wiring import Assembly

log = structlog.get_logger()

RESTART_KEYS = (
    "listen",
    "admin_listen",
    "remote_reports",
    "tls",
    "insecure",
    "expander",
    "kubernetes",
    "state_dir",
    "gpu_label",
)

_CHECK_EVERY = 1.0
_JOURNAL_STAYS = (
    "if this changes where the journal is kept, its open writes stay behind: stop scalebridge "
    "once scalebridge_group_open_writes is 0, and wait a minute before you start it again"
)


class Reloader:
    def __init__(self, file: ConfigFile, assembly: Assembly) -> None:
        self.file = file
        """The configuration in force."""

        self.requested = False
        """Set by SIGHUP, whose handler can take no lock."""

        self._first = file.config
        self._assembly = assembly
        self._tried: bytes | str = file.document.content
        self._last_seen: bytes | str = self._tried
        self._stopped = threading.Event()
        metrics = assembly.fleet.metrics
        self._reloads = metrics.counter("config_reloads", "Attempts to reload.", "outcome")
        self._successful = Gauge(
            "scalebridge_config_last_reload_successful",
            "0 while the configuration file is bad, and an older one is in force.",
            registry=metrics.registry,
        )
        self._restart_needed = Gauge(
            "scalebridge_config_restart_needed",
            "1 while a changed key waits for a restart.",
            registry=metrics.registry,
        )
        self._successful.set(1)
        for outcome in ("applied", "failed"):
            self._reloads.labels(outcome)

    def start(self) -> None:
        threading.Thread(target=self._run, name="reload", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _check(self, path: Path) -> None:
        """Reload a file that has stayed the same since the last look, if it is new or asked for."""
        content: bytes | str
        try:
            content = read_file(path)
        except ConfigError as error:
            content = error.message
        # Half a file can be valid, and lack a backend.
        steady, self._last_seen = content == self._last_seen, content
        if steady and (self.requested or content != self._tried):
            self._tried, self.requested = content, False
            self._reload(path, content)

    def _reload(self, path: Path, content: bytes | str) -> None:
        try:
            if isinstance(content, str):
                raise ConfigError(content)
            file = ConfigFile(path, self.file.secrets, content=content)
            self._assembly.reconfigure(file)
        except Exception as error:
            self._successful.set(0)
            self._reloads.labels("failed").inc()
            unexpected = not isinstance(error, ConfigError)
            log.error("configuration not reloaded", reason=str(error), exc_info=unexpected)
            return
        self.file = file
        in_force = self._first.model_copy(update={"state_dir": self._assembly.state_dir})
        keys = [k for k in RESTART_KEYS if getattr(file.config, k) != getattr(in_force, k)]
        self._successful.set(1)
        self._restart_needed.set(bool(keys))
        self._reloads.labels("applied").inc()
        if keys:
            log.warning(f"a restart is needed to apply {', '.join(keys)}", keys=keys)
        if {"kubernetes", "state_dir"} & set(keys):
            log.warning(_JOURNAL_STAYS)
        log.info("configuration reloaded", path=str(path))

    def _run(self) -> None:
        # A pipe was read once, and has nothing more to give.
        path = self.file.path if self.file.path and self.file.path.is_file() else None
        while not self._stopped.wait(_CHECK_EVERY):
            if path:
                self._check(path)
            elif self.requested:
                self.requested = False
                log.warning("the configuration is not from a file, so there is nothing to reload")
