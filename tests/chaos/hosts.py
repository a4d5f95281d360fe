"""Running a host in a process of its own, and listening to it."""

import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import psutil
from support import TESTS, wait_for

from .processes import has_ended, kill, stop, the_worker, workers

_ID_LENGTH = 36


class Host:
    def __init__(self, process):
        self.process, self.said = process, []
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self):
        for line in self.process.stdout:
            self.said.append(line.rstrip("\n"))

    @property
    def finished(self):
        """The requests that it said were finished."""
        return {line for line in self.said[:] if len(line) == _ID_LENGTH}

    @property
    def worker(self):
        return the_worker(self.process.pid)

    def wait_for(self, condition):
        def met():
            ended = not self._listener.is_alive()
            assert condition() or not ended, f"the host ended, having said {self.said[-5:]}"
            return condition()

        wait_for(met)

    def wait_to_say(self, word):
        self.wait_for(lambda: word in self.said)

    def wait_to_finish(self, more):
        wanted = len(self.finished) + more
        self.wait_for(lambda: len(self.finished) >= wanted)

    def wait_to_exit(self, seconds=60):
        """Returns its exit code, once all that it said has been heard."""
        code = self.process.wait(seconds)
        wait_for(lambda: not self._listener.is_alive())
        return code

    def kill(self, *, worker_too):
        """SIGKILL. Either way this returns once the worker has ended as well."""
        stop(psutil.Process(self.process.pid))  # so that it starts no other worker
        left = workers(self.process.pid)
        if worker_too:
            kill(*left)
        self.process.kill()
        wait_for(lambda: all(map(has_ended, left)))
        self.wait_to_exit()


@contextmanager
def host(scene, world, *arguments, module="chaos.victim", **options):
    """Whatever is left of it is killed at the end, so that a failing test does not hang."""
    command = [sys.executable, "-m", module, scene, world.database, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen(command, cwd=TESTS, text=True, **pipes, **options)
    running = Host(process)
    try:
        yield running
    finally:
        if process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(process.pid)
                kill(parent, *parent.children(recursive=True))
        process.stdin.close()
        running.wait_to_exit()
        process.stdout.close()
