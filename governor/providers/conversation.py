"""Reading a conversation, in the shapes that SDKs and frameworks give it. Nothing is changed."""

from collections.abc import Iterable
from typing import Any

import orjson

from ..protocol.values import Prompt, estimate_tokens, text_size
from .fields import field

_MESSAGE_TOKENS = 4
_MEDIA_TOKENS = 1000  # an image or a file, whose encoded size says little about its tokens
_MAX_DEPTH = 8
_IMAGES = {"image", "image_url", "input_image", "computer_screenshot"}
_MEDIA = {"document", "file", "input_file", "input_audio", "audio", "video"}
_ROLES = {"human": "user", "ai": "assistant", "function": "tool", "developer": "system"}


def json_size(value: object) -> int:
    """About how many bytes the value takes in a request."""
    try:
        return len(orjson.dumps(value, default=str))
    except TypeError:
        return len(repr(value))


def tie_of(block: object) -> str | None:
    """The block's id or signature, if only the provider that made it can read that."""
    kind = field(block, "type")
    if kind in ("reasoning", "item_reference", "compaction"):
        token = (
            field(block, "id")
            or field(block, "signature")
            or field(field(block, "extras"), "signature")
        )
    else:
        token = field(block, "data" if kind == "redacted_thinking" else "signature")
    return token if isinstance(token, str) and token else None


def chat_ties(message: object) -> list[str]:
    """Chat Completions has no signed reasoning, but Gemini and gateways add it to a message."""
    blocks = field(message, "reasoning_details") or field(message, "thinking_blocks") or ()
    tokens = [field(block, "signature") or field(block, "data") for block in blocks]
    for holder in (message, *(field(message, "tool_calls") or ())):
        if extra := field(holder, "extra_content"):
            tokens.append(field(field(extra, "google"), "thought_signature"))
    return [token for token in tokens if token and isinstance(token, str)]


def _role(message: object) -> str:
    role = field(message, "role") or field(message, "type") or "item_reference"
    role = _ROLES.get(role, role)
    if role in ("user", "assistant", "tool", "system"):
        return str(role)
    # An item of the Responses API: a tool's output, or else something that the model made.
    return "tool" if role.endswith(("_output", "_response")) else "assistant"


class Conversation:
    """What the governor needs of a request's messages: its `prompt`, and its `tie`."""

    def __init__(
        self, messages: str | Iterable[object], tools: object = None, system: object = None
    ) -> None:
        self.tie: str | None = None
        """Its latest response id or signature, which only one provider can read."""
        self._new: list[str] = []  # the user's text since the last answer
        self._asked: list[str] = []  # the user's text that began this turn
        self._images = self._earlier_images = self._tool_result = self._answered = False
        self._size, self._tokens = json_size(tools) if tools else 0, 0
        self._content(system, "system", 0)
        for message in (
            [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        ):
            self._message(message)
        asked = self._asked if self._tool_result else self._new
        self.prompt = Prompt(
            "\n".join(self._new),
            images=self._images,
            earlier_images=self._earlier_images,
            tools=bool(tools),
            tool_result=self._tool_result,
            context_tokens=self._tokens + estimate_tokens(self._size),
            turn_key=hash(tuple(asked)) if tools and asked else None,
        )

    def _message(self, message: object) -> None:
        role = _role(message)
        self._tokens += _MESSAGE_TOKENS
        if role in ("user", "tool"):
            if self._answered:  # only now, since a last message of the assistant's is a prefill
                self._asked, self._new = self._asked if self._tool_result else self._new, []
                self._earlier_images |= self._images
                self._images = self._answered = False
            self._tool_result = role == "tool"
        elif role == "assistant":
            self._answered = True
            self.tie = tie_of(message) or next(iter(chat_ties(message)), self.tie)
            for name in ("tool_calls", "function_call", "arguments"):
                if calls := field(message, name):
                    self._size += json_size(calls)
        self._content(field(message, "content") or field(message, "output"), role, 0)

    def _content(self, content: Any, role: str, depth: int) -> None:
        if isinstance(content, str):
            self._size += text_size(content)
            if role == "user":
                self._new.append(content)
        elif isinstance(content, list | tuple) and depth < _MAX_DEPTH:
            for block in content:
                self._content(block, role, depth + 1)
        elif content is not None:
            self._block(content, role, depth)

    def _block(self, block: object, role: str, depth: int) -> None:
        kind, text = field(block, "type"), field(block, "text")
        if kind in _IMAGES or kind in _MEDIA:
            self._images |= kind in _IMAGES
            self._tokens += _MEDIA_TOKENS
        elif isinstance(text, str):
            self._content(text, role, depth)
        elif kind == "tool_result" and depth < _MAX_DEPTH:
            self._tool_result = True
            self._content(field(block, "content"), "tool", depth + 1)
        else:
            self.tie = tie_of(block) or self.tie
            self._size += json_size(block)


_GOVERNED_KEYS = {"model", "models", "messages", "input", "stream", "stream_options", "n"}
_GOVERNED_KEYS |= {"background", "previous_response_id", "conversation"}
_GOVERNED_KEYS |= {"max_tokens", "max_completion_tokens", "max_output_tokens"}


def check_extra_body(extra: Any) -> None:
    """Refuse an `extra_body` that would change a call after it was decided."""
    if overridden := _GOVERNED_KEYS.intersection(extra or ()):
        raise ValueError(f"extra_body cannot set {', '.join(sorted(overridden))}")
