"""Finding backends. One is imported only when the configuration asks for it."""

from importlib.metadata import entry_points
from typing import Any

from scalebridge.backend.contract import Backend
from scalebridge.backend.errors import SettingsError
from scalebridge.backend.settings import suggest

ENTRY_POINT_GROUP = "scalebridge.backends"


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
    try:
        loaded = installed[name].load()
    except Exception as error:
        raise SettingsError(
            f"backend {name!r} cannot be imported ({type(error).__name__}: {error}); "
            "check that its package and dependencies are installed",
            key="type",
        ) from error
    if not (isinstance(loaded, type) and issubclass(loaded, Backend)):
        raise SettingsError(
            f"the entry point of backend {name!r} must name a scalebridge.backend.Backend class",
            key="type",
        )
    return loaded
