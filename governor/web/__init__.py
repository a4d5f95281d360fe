"""The HTTP API and the console, as a Starlette app. It needs the `console` extra."""

from .app import create_app

__all__ = ["create_app"]
