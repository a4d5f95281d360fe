"""Govern an agent's model calls: who calls, which model, at what cost, with an exact record."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .core.api import *  # noqa: F403
else:
    # On first use, so that `governor --help` does not wait for the whole runtime.

    def __getattr__(name):
        if name[:1].isupper() or name.startswith("open_") or name == "__all__":
            return getattr(import_module(".core.api", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*globals(), *__getattr__("__all__")]
