"""Keeping a forked child off its parent's HTTP connections.

A child inherits the connections that a client keeps alive. If two processes sent on one of them,
each could get, and be charged for, the other's reply.

Neither the SDKs nor httpx2 can empty a pool and keep the client's settings, so this file uses
their private members. pyproject.toml bounds their versions.
"""

from typing import Any
from weakref import WeakSet

from ...blocking.processes import after_fork

_http_clients: WeakSet[Any] = WeakSet()


def keep_apart_after_fork(client: Any) -> None:
    """Have this blocking client of an SDK start with no connections in any forked child."""
    _http_clients.add(client._client)  # which its copies share


def _empty_pools() -> None:
    """Closing the child's copy of a socket sends nothing, so the parent's stays open."""
    for http in _http_clients:
        for transport in (http._transport, *http._mounts.values()):
            pool: Any = getattr(transport, "_pool", None)
            if hasattr(pool, "_optional_thread_lock"):  # or else it is a custom transport
                pool._optional_thread_lock = type(pool._optional_thread_lock)()  # it may be held
                pool._requests = []
                pool.close()  # after which it opens new connections as it needs them


after_fork(_empty_pools)
