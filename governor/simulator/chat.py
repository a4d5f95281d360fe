"""Replies in the Chat Completions protocol."""

import json
import secrets
from collections.abc import Iterator

from .script import Call, Json, Reply


def error(reply: Reply) -> Json:
    return {"error": {"message": reply.message, "type": reply.code, "code": reply.code}}


def _usage(call: Call, reply: Reply) -> Json | None:
    prompt = reply.input_for(call) + reply.cached_tokens
    usual = {
        "prompt_tokens": prompt,
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        "completion_tokens": reply.output_tokens,
        "total_tokens": prompt + reply.output_tokens,
    }
    return reply.count(call, usual)


def _envelope(call: Call, kind: str, choice: Json | None) -> Json:
    choices = [] if choice is None else [{"index": 0, "finish_reason": None, **choice}]
    return {"id": "sim", "object": kind, "created": 1, "model": call.model, "choices": choices}


def _tool_calls(reply: Reply) -> Json:
    function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
    return {
        "tool_calls": [
            {
                "index": 0,
                "id": f"call_{secrets.token_hex(4)}",
                "type": "function",
                "function": function,
            }
        ]
    }


def _finish(reply: Reply) -> str:
    return "tool_calls" if reply.tool else "stop"


def whole(call: Call, reply: Reply) -> Json:
    said = _tool_calls(reply) if reply.tool else {"content": "".join(reply.pieces)}
    choice = {
        "message": {"role": "assistant", **said, **reply.extra},
        "finish_reason": _finish(reply),
    }
    return {**_envelope(call, "chat.completion", choice), "usage": _usage(call, reply)}


def events(call: Call, reply: Reply) -> Iterator[Json | str]:
    """A stream's events, up to its fault if it has one."""

    def chunk(choice: Json | None) -> Json:
        return _envelope(call, "chat.completion.chunk", choice)

    yield chunk({"delta": {"role": "assistant", "content": ""}})
    if reply.extra:
        yield chunk({"delta": {"content": None, **reply.extra}})
    deltas = [_tool_calls(reply)] if reply.tool else [{"content": text} for text in reply.pieces]
    for delta in reply.before_fault(deltas):
        yield chunk({"delta": delta})
    if reply.fault == "error":
        yield error(reply)
    if reply.fault:
        return
    yield chunk({"delta": {}, "finish_reason": _finish(reply)})
    if (call.body.get("stream_options") or {}).get("include_usage") and reply.usage is not False:
        yield {**chunk(None), "usage": _usage(call, reply)}
    yield "[DONE]"
