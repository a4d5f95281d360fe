"""Finding the ledger worker from outside, and running the command line beside it."""

import subprocess
import sys
from contextlib import suppress

import psutil
from support import wait_for


def workers(host=None):
    """The living workers of the process with this id; by default, of this one."""
    found = []
    for child in psutil.Process(host).children():
        with suppress(psutil.NoSuchProcess):
            if "llm_governor.storage.worker" in child.cmdline():
                found.append(child)
    return found


def the_worker(host=None):
    (worker,) = wait_for(lambda: workers(host))
    return worker


def has_ended(process):
    """An orphan stays a zombie where nothing reaps it, as in many containers."""
    try:
        zombie = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return zombie or not process.is_running()
    except psutil.NoSuchProcess:
        return True


def is_stopped(process):
    return process.status() == psutil.STATUS_STOPPED


def stop(process):
    process.suspend()
    wait_for(lambda: is_stopped(process))


def kill(*processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_for(lambda: all(map(has_ended, processes)))


def command_line(world, *words):
    """`governor WORDS` on this ledger, as from a shell."""
    command = [sys.executable, "-m", "llm_governor.cli", *map(str, words)]
    return subprocess.run(
        [*command, "--database", world.database],
        cwd=world.folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=60,
    )
