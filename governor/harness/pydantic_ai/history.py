"""Reading pydantic-ai's messages."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelResponse


def server_state(messages: Sequence[ModelMessage], settings: Mapping[str, Any]) -> str | None:
    """The id of the response or conversation that the provider is to continue, if any."""
    token: str | None = settings.get("openai_previous_response_id") or settings.get(
        "openai_conversation_id"
    )
    if token != "auto":
        return token
    ids = (m.provider_response_id for m in reversed(messages) if isinstance(m, ModelResponse))
    return next(filter(None, ids), None)


def plain(messages: Sequence[ModelMessage]) -> Iterator[dict[str, Any]]:
    """The messages as the mappings that `Conversation` reads."""
    for message in messages:
        for part in message.parts:
            kind, content = part.part_kind, getattr(part, "content", None)
            if isinstance(message, ModelResponse):
                signed = {"type": "thinking", "signature": getattr(part, "signature", None)}
                said = [
                    content if isinstance(content, str) else getattr(part, "args", None),
                    signed,
                ]
                yield {"role": "assistant", "content": said}
            else:
                role = {"user-prompt": "user", "system-prompt": "system"}.get(kind, "tool")
                pieces = content if isinstance(content, list | tuple) else [content]
                yield {"role": role, "content": list(map(_block, pieces))}


def _block(piece: Any) -> Any:
    if isinstance(piece, str) or not hasattr(piece, "kind"):
        return piece if isinstance(piece, str) else {"value": piece}
    if isinstance(text := getattr(piece, "content", None), str):
        return text
    is_image = piece.kind == "image-url" or getattr(piece, "is_image", False)
    return {"type": "image" if is_image else "file"}
