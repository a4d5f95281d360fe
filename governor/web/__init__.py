"""The HTTP API and the console. The app is Starlette's, and needs the `console` extra."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .app import create_app
else:
    # On first use, since the sidecar serves the console's files without Starlette.

    def __getattr__(name):
        if name != "create_app":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .app import create_app

        return create_app


__all__ = ["create_app"]
