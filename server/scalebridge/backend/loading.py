"""Finding backends. One is imported only when the configuration asks for it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from importlib.metadata import entry_points
from typing import Any, NoReturn, TypeVar

from scalebridge.backend.context import Context
from scalebridge.backend.contract import Backend
from scalebridge.backend.errors import Rejected, SettingsError
from scalebridge.backend.settings import Settings, suggest

ENTRY_POINT_GROUP = "scalebridge.backends"
START_TIMEOUT = 30.0

T = TypeVar("T")


class CannotStart(Exception):
    """A fault of the backend's code or installation, where `SettingsError` is one of the file."""


def load_backend(name: str) -> type[Backend[Any]]:
    installed = entry_points(group=ENTRY_POINT_GROUP)
    targets = {entry.value for entry in installed.select(name=name)}
    if not targets:
        remedy = suggest(name, list(installed.names))
        raise SettingsError(f"no backend {name!r} is installed; {remedy}", key="type")
    if len(targets) > 1:
        raise SettingsError(
            f"backend {name!r} is provided by {' and '.join(sorted(targets))}; uninstall one",
            key="type",
        )
    loaded = guarded(installed[name].load, f"backend {name!r} cannot be imported")
    if not (isinstance(loaded, type) and issubclass(loaded, Backend)):
        raise CannotStart(f"the entry point of backend {name!r} does not name a Backend class")
    return loaded


def guarded(step: Callable[[], T], failure: str) -> T:
    """Run a backend's own start-up code, which may raise anything or never return."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(step())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    if not wait([outcome], START_TIMEOUT).done:
        raise CannotStart(f"{failure}: it is still at it after {START_TIMEOUT:.0f}s")
    error = outcome.exception()
    if error is None or isinstance(error, SettingsError):
        return outcome.result()
    remedy = "; check that its package and extras are installed" * isinstance(error, ImportError)
    raise CannotStart(f"{failure} ({type(error).__name__}: {error}){remedy}")


class FailedBackend(Backend[Settings]):
    """Stands where a backend could not start, so that logs, metrics and the doctor name it."""

    def __init__(self, context: Context, reason: str) -> None:
        super().__init__(Settings(), context)
        self.reason = reason

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise Rejected(self.reason, code="CannotStart")

    list_groups = grow = remove = cancel = describe = _refuse
