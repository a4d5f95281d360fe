"""The same governor for a synchronous program.

It runs on a thread of its own. Any other thread may use it, and so may a forked child.
"""

from .admin import Admin
from .governor import Governor, Subscription, Supervisor, open_governor
from .request import Attempt, Request
from .session import Session, Task

__all__ = [
    "Admin",
    "Attempt",
    "Governor",
    "Request",
    "Session",
    "Subscription",
    "Supervisor",
    "Task",
    "open_governor",
]
