"""The worker as a process. Its arguments are the descriptors of its two sockets to the host."""

import gc
import os
import signal
import socket
import sys

# A service manager signals every process, and the worker must outlast its host's last commit.
for _signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(_signal, signal.SIG_IGN)
gc.disable()  # importing makes no garbage

from . import server  # noqa: E402

_LEAVING_SECONDS = 4

if __name__ == "__main__":
    reads, batches = (socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:])
    # The host reads this pipe only if the worker cannot start. From here on, it gets the log.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    sys.setswitchinterval(0.0002)  # so that a report's thread does not hold up a commit's
    # The alarm ends the process, should the database not answer. Other governors clean up.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    server.run(
        reads, batches, own_process=True, on_host_gone=lambda: signal.alarm(_LEAVING_SECONDS)
    )
    os._exit(0)  # nothing is left to flush, and the host is waiting
