"""Telling a forked child from its parent, and giving each its own copy of a value."""

import os
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from ..protocol.errors import Code, GovernorError

T = TypeVar("T")


class Process:
    """Stands for one process. Unlike a pid, it is never given to a later one."""


_by_pid: dict[int, Process] = {}


def current_process() -> Process:
    """This process. The pid shows a fork even if C code made it and ran none of Python's hooks."""
    pid = os.getpid()
    return _by_pid.get(pid) or _by_pid.setdefault(pid, Process())


def after_fork(hook: Callable[[], object]) -> None:
    """Run `hook` in each forked child, while that has only one thread."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=hook)


after_fork(_by_pid.clear)


def belongs_to_parent(what: str) -> GovernorError:
    """The error for a child that uses something that was in flight when it was forked."""
    why = f"this {what} began before the fork, and belongs to the parent; make a new request"
    return GovernorError(Code.GOVERNOR_UNAVAILABLE, why)


class PerProcess(Generic[T]):
    """A value that a forked child replaces, on first use, with the result of `remake`."""

    def __init__(self, value: T, remake: Callable[[], T]) -> None:
        self._remake = remake
        self._values = {current_process(): value}
        # A lock for each process, since one that was held at the fork is never released.
        self._locks: dict[Process, threading.Lock] = {}

    def get(self) -> T:
        """This process's value. Threads that ask at once all get the same one."""
        process = current_process()
        if process not in self._values:
            with self._locks.setdefault(process, threading.Lock()):
                if process not in self._values:
                    self._values[process] = self._remake()
        return self._values[process]

    def existing(self) -> T | None:
        """This process's value, if it has one or is making one."""
        process = current_process()
        with self._locks.setdefault(process, threading.Lock()):
            return self._values.get(process)
