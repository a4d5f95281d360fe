"""A model provider on loopback, with scriptable delays and faults, that counts what it served."""

from .script import Call, Reply
from .server import Simulator

__all__ = ["Call", "Reply", "Simulator"]
