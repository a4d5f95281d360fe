"""What reading a reply is the same for, in every protocol."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol

from ...protocol.errors import ProviderError
from ...protocol.values import Usage
from ..fields import field, plain
from ..transcript import END_MARKER, Transcript

Body = Mapping[str, Any]

_FINISH_KINDS = {
    **dict.fromkeys(("end_turn", "stop_sequence", "completed", "eos"), "stop"),
    **dict.fromkeys(("function_call", "tool_use", "tool_call"), "tool_calls"),
    **dict.fromkeys(("max_tokens", "max_output_tokens", "model_length"), "length"),
    "model_context_window_exceeded": "length",
    **dict.fromkeys(("refusal", "sensitive"), "content_filter"),
}
# Finish reasons that mean that the server gave up, each with the code to record.
_FAILED = {
    "insufficient_system_resource": "insufficient_system_resource",
    **dict.fromkeys(("error", "network_error", "abort", "aborted"), "server_error"),
}


class Recorder(Protocol):
    """The part of an attempt that a reply is reported to."""

    @property
    def follows_tool_result(self) -> bool: ...

    @property
    def max_output_tokens(self) -> int | None: ...

    def output(self, text: str) -> None: ...

    def report(self, usage: Usage | None, *, finish: str | None = None) -> None: ...

    def report_earlier(self, usage: Usage) -> None: ...

    def tie(self, *tokens: str | None) -> None: ...


def cut_short() -> ProviderError:
    """The failure of a stream that shows no sign of having ended properly."""
    return ProviderError(code="stream_cut_short")


def conclude(
    attempt: Recorder, finish: str | None, *, has_output: bool, has_calls: bool = False
) -> None:
    """Report why a reply ended. Raises if it is no answer."""
    has_output = has_output or finish == "stop_sequence"  # the caller's own, and at once
    finish = _FINISH_KINDS.get(finish, finish) if isinstance(finish, str) and finish else None
    attempt.report(None, finish="tool_calls" if has_calls and finish == "stop" else finish)
    if finish in _FAILED:
        raise ProviderError(code=_FAILED[finish])
    # A model that has used its tools may have nothing to add.
    may_be_empty = finish == "stop" and attempt.follows_tool_result
    if not has_output and finish in (None, "stop") and not may_be_empty:
        raise ProviderError(code="empty_response")


class Reader(ABC):
    """Reports one reply's output, usage and ending to its attempt. It raises the reply's error."""

    def __init__(self, attempt: Recorder, body: Body) -> None:
        self.has_output = False
        self._attempt, self._body = attempt, body
        self._has_usage = self._has_end_marker = False
        self._is_catching_up = False
        self._late_usage: Usage | None = None

    @property
    @abstractmethod
    def finished(self) -> bool:
        """Whether the stream has said why it ended. Usage may still follow."""

    @abstractmethod
    def read(self, event: Any) -> bool:
        """Take note of a stream's event, and say whether the caller is to see it."""

    @abstractmethod
    def end(self) -> None:
        """The stream is over. Raises if it was empty or cut short."""

    @abstractmethod
    def _read_whole(self, reply: Any) -> str:
        """Report a whole reply's usage and ending, and return its output."""

    def read_whole(self, reply: Any) -> None:
        """A reply that was not streamed. Its output reaches the caller only if it is an answer."""
        if reply is None or isinstance(reply, str | bytes):
            is_blank = not (reply or "").strip()
            raise ProviderError(code="empty_response" if is_blank else "unreadable_response")
        said = self._read_whole(reply)
        if not self._has_usage:
            self._attempt.output(said)  # for the estimate

    def catch_up(self, transcript: Transcript) -> None:
        """Take note of the usage, the ending and any error that the stream's own bytes have.

        It counts no output, since only the adapter knows what has reached the caller.
        """
        self._is_catching_up = True
        try:
            for document in transcript.documents():
                if document == END_MARKER:
                    self._has_end_marker = True
                elif isinstance(document, dict):
                    self.read(document)
        finally:
            self._is_catching_up = False
            if self._late_usage is not None and (self.finished or self._has_end_marker):
                self._attempt.report(self._late_usage)
            elif self._late_usage is not None:
                self._attempt.report_earlier(self._late_usage)

    def _output(self, text: str) -> None:
        self.has_output = True
        if not self._is_catching_up:
            self._attempt.output(text)

    def _report(self, usage: Usage | None) -> None:
        if usage is not None:
            self._has_usage = True
            if self._is_catching_up:
                self._late_usage = usage
            else:
                self._attempt.report(usage)

    @staticmethod
    def _raise_error_in(holder: object) -> None:
        if error := field(holder, "error"):
            raise ProviderError(body=plain(error))

    @staticmethod
    def _require(reply: object, *keys: str) -> None:
        """A reply with none of these is not of this protocol, as from a wrong address."""
        if all(field(reply, key) is None for key in keys):
            raise ProviderError(code="unreadable_response")
