"""A signal for the ledger worker at an exact moment: just before or just after a commit."""

import json
import os
import signal
from pathlib import Path

SABOTEUR = Path(__file__).with_name("saboteur")


class Traps:
    """Every worker that starts after this is made runs the saboteur."""

    def __init__(self, world, folder, monkeypatch):
        self._file = folder / "trap"
        monkeypatch.setenv("CHAOS_TRAP", str(self._file))
        monkeypatch.setenv("CHAOS_DATABASE", world.kind)
        monkeypatch.setenv("PYTHONPATH", str(SABOTEUR), prepend=os.pathsep)
        monkeypatch.syspath_prepend(SABOTEUR)

    def set(self, when, statement, number=signal.SIGKILL, *, host_too=False):
        """For the next transaction whose SQL has these words, and only that one."""
        trap = {"when": when, "statement": statement, "signal": number, "host_too": host_too}
        part = self._file.with_suffix(".part")
        part.write_text(json.dumps(trap))
        part.replace(self._file)

    def sprung(self):
        return not self._file.exists()
