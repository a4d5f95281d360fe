"""The HTTP server. It runs on threads of its own, so it serves any event loop."""

import json
import socket
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self

from . import chat, messages, responses
from .script import Call, Json, Reply

Behaviour = Reply | Callable[[dict[str, Any]], Reply]

_POLL_SECONDS = 0.01
_JSON = "application/json"
_PROTOCOLS = {
    "completions": chat,
    "responses": responses,
    "compact": responses,
    "messages": messages,
}


class Simulator:
    """Use it as a context manager, and give `url` to a client as its base URL."""

    def __init__(self, default: Behaviour | None = None) -> None:
        self.default = default or Reply()
        self.calls: list[Call] = []
        self._next: defaultdict[str, deque[Behaviour]] = defaultdict(deque)
        self._always: dict[str, Behaviour] = {}
        self._lock = threading.Lock()

    def once(self, model: str, *replies: Behaviour) -> None:
        """Answer the model's next requests with these, in order."""
        self._next[model].extend(replies)

    def always(self, model: str, reply: Behaviour) -> None:
        self._always[model] = reply

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._server.server_address[1]}/v1"

    @property
    def models_called(self) -> list[str]:
        return [call.model for call in self.calls]

    @property
    def tokens_served(self) -> int:
        return sum(call.tokens for call in self.calls)

    def _receive(self, body: dict[str, Any]) -> tuple[Call, Reply]:
        with self._lock:
            model = body["model"]
            queue = self._next[model]
            behaviour = queue.popleft() if queue else self._always.get(model, self.default)
            reply = behaviour(body) if callable(behaviour) else behaviour
            self.calls.append(Call(model, body, reply.status))
            return self.calls[-1], reply

    def __enter__(self) -> Self:
        self._server = _Server(self)
        self._thread = threading.Thread(
            target=self._server.serve_forever, args=(_POLL_SECONDS,), daemon=True
        )
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.stopping.set()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._server.server_close()
        self._thread.join()


class _Server(ThreadingTCPServer):
    request_queue_size = 4096

    def __init__(self, simulator: Simulator) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.simulator = simulator
        self.stopping = threading.Event()
        self.connections: set[Any] = set()

    def process_request(self, request: Any, client_address: Any) -> None:
        self.connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self.connections.discard(request)
        super().close_request(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        with suppress(OSError, json.JSONDecodeError):  # a client may leave at any moment
            super().handle()

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))))
        self._speech: Any = _PROTOCOLS.get(self.path.partition("?")[0].rpartition("/")[2])
        if self._speech is None:
            return self.send_error(404)
        call, reply = self.server.simulator._receive(body)
        try:
            self._answer(call, reply)
        except OSError:
            call.hung_up.set()
            raise
        return None

    def _answer(self, call: Call, reply: Reply) -> None:
        stopping = self.server.stopping
        while reply.gate and not reply.gate.wait(_POLL_SECONDS) and not stopping.is_set():
            pass
        if reply.delay:
            stopping.wait(reply.delay)
        if reply.body is not None:
            is_stream = call.body.get("stream") and reply.status == 200
            self._send_text(reply, reply.body, "text/event-stream" if is_stream else _JSON)
        elif reply.status != 200:
            self._send(reply, self._speech.error(reply))
        elif call.body.get("stream"):
            self._stream(call, reply)
        elif reply.fault:
            self._break_off(reply)
        else:
            self._send(reply, self._speech.whole(call, reply))

    def _begin(self, reply: Reply, headers: dict[str, str]) -> None:
        self.send_response(reply.status)
        for name, value in {**headers, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, reply: Reply, document: Json) -> None:
        self._send_text(reply, json.dumps(document), _JSON)

    def _send_text(self, reply: Reply, text: str, kind: str) -> None:
        body = text.encode()
        self._begin(reply, {"content-type": kind, "content-length": str(len(body))})
        self.wfile.write(body)

    def _stream(self, call: Call, reply: Reply) -> None:
        self._begin(reply, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in self._speech.events(call, reply):
            line = event if isinstance(event, str) else json.dumps(event)
            name = f"event: {event['type']}\n" if self._speech is not chat else ""
            data = f"{name}data: {line}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            if reply.chunk_delay:
                self.server.stopping.wait(reply.chunk_delay)
        if reply.fault in ("drop", "hang"):
            self._break_off(reply)
        else:
            self.wfile.write(b"0\r\n\r\n")

    def _break_off(self, reply: Reply) -> None:
        self.close_connection = True
        if reply.fault == "hang" and not self.rfile.read(1) and not self.server.stopping.is_set():
            raise ConnectionResetError
