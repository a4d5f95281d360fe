"""Paths as users type them, and files that only their owner can read."""

import os
from contextlib import suppress
from pathlib import Path

from ..protocol.errors import Code, GovernorError


def expanded(path: str | os.PathLike[str]) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise GovernorError(Code.CONFIG_INVALID, f"{path} names an unknown user's home") from None


def make_private_directory(directory: Path) -> None:
    if not directory.exists():
        make_private_directory(directory.parent)
        directory.mkdir(0o700, exist_ok=True)


def create_private_file(path: Path) -> None:
    """Leaves a file that exists alone."""
    make_private_directory(path.parent)
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
