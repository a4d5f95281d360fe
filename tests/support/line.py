"""A line to a PostgreSQL server, which can be cut, frozen, led elsewhere and listened to."""

import socket
import threading
from contextlib import contextmanager, suppress


class Line:
    """Passes bytes on, until it is cut."""

    def __init__(self, port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.target = self._listener.getsockname()[1], port
        self._ends, self._plan, self.down = [], None, False
        self._freezing = None
        self.round_trips = self.commits = 0
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_at(self, when, statement, *, stay_down=False):
        """Just before or after the server commits the next transaction with this statement."""
        self._plan, self._armed = (when, statement, stay_down), False

    def freeze_at(self, words):
        """Pass nothing more, from the moment that a client sends these bytes."""
        self._freezing = words

    @contextmanager
    def thawing_after(self, seconds):
        """So that a test fails, and does not hang. Gives a function: is it still frozen?"""
        timer = threading.Timer(seconds, self.flowing.set)
        timer.start()
        try:
            yield lambda: not self.flowing.is_set()
        finally:
            timer.cancel()
            self.flowing.set()

    def cut(self):
        ends, self._ends = self._ends, []
        for end in ends:
            with end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        with self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        self.flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = (
                        None if self.down else socket.create_connection(("127.0.0.1", self.target))
                    )
                except OSError:
                    server = None
                if server is None:
                    client.close()
                    continue
                asked = threading.Event()  # set while the server owes an answer
                for ends in ((client, server, True, asked), (server, client, False, asked)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()
                self._ends += client, server

    def _count(self, data, outward, asked):
        if outward:
            self.round_trips += not asked.is_set()
            asked.set()
        else:
            self.commits += b"COMMIT\0" in data
            asked.clear()

    def _pump(self, source, sink, outward, asked):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if outward and (words := self._freezing) is not None and words in data:
                    self._freezing = None
                    self.flowing.clear()
                self.flowing.wait()
                if self._plan:
                    when, statement, stay_down = self._plan
                    self._armed |= outward and statement in data
                    if self._armed and b"COMMIT\0" in data and outward == (when == "before"):
                        self._plan, self.down = None, stay_down
                        return self.cut()
                self._count(data, outward, asked)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        return None
