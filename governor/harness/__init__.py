"""Adapters. Each is a thin layer over the attempt loop, and imports its SDK only when used."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around an adapter's imports: if one is missing, say which extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        error.add_note(f'This adapter needs: pip install "llm-governor[{extra}]"')
        raise
