"""A stream's life: its states, and every way from one to another."""

from enum import StrEnum, auto


class State(StrEnum):
    """Where a stream stands. It starts idle."""

    IDLE = auto()
    """It is open, and nobody waits for an event."""
    READING = auto()
    """A caller waits for the response, or for its next event. A fallback happens in here."""
    INTERRUPTED = auto()
    """It was closed while a caller was reading. That caller will end it."""
    ENDED = auto()
    """It ran out, failed or was closed. Reading it gives nothing more."""
    LEFT = auto()
    """Its caller left without closing it, so we do. Reading it is an error."""
    INHERITED = auto()
    """This is a forked child's copy. Reading it is an error, and closing it does nothing."""


class Trigger(StrEnum):
    """What can happen to a stream."""

    READ = auto()
    """A caller asks for the response, or for its next event."""
    DELIVER = auto()
    """That caller gets it."""
    END = auto()
    """That caller gets the end of the stream, or an exception."""
    CLOSE = auto()
    """A caller closes it."""
    LEAVE = auto()
    """Its caller dropped it, or left a `for` loop over it."""
    FORK = auto()
    """The process forked, and this is the child."""


TRANSITIONS: dict[Trigger, dict[State, State]] = {
    Trigger.READ: {State.IDLE: State.READING},
    Trigger.DELIVER: {State.READING: State.IDLE},
    Trigger.END: {State.READING: State.ENDED, State.INTERRUPTED: State.ENDED},
    Trigger.CLOSE: {State.IDLE: State.ENDED, State.READING: State.INTERRUPTED},
    Trigger.LEAVE: {State.IDLE: State.LEFT},
    Trigger.FORK: dict.fromkeys(State, State.INHERITED),
}
"""For each trigger, the states that it changes, and to what. It leaves any other as it is."""


class Lifecycle:
    """The state of one stream."""

    __slots__ = ("__weakref__", "state")

    def __init__(self) -> None:
        self.state = State.IDLE

    def apply(self, trigger: Trigger) -> bool:
        """Make the transition, and say whether there was one."""
        moves = TRANSITIONS[trigger]
        # No call comes between the test and the change, so no other thread does.
        if self.state in moves:
            self.state = moves[self.state]
            return True
        return False
