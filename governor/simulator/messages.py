"""Replies in Anthropic's Messages protocol."""

import json
import secrets
from collections.abc import Iterator

from attrs import evolve

from .script import Call, Json, Reply


def error(reply: Reply) -> Json:
    return {"type": "error", "error": {"type": reply.code or "api_error", "message": reply.message}}


def _usage(call: Call, reply: Reply, output: int) -> Json | None:
    usual = {
        "input_tokens": reply.input_for(call),
        "cache_read_input_tokens": reply.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": output,
    }
    return reply.count(call, usual)


def _block(reply: Reply, text: str) -> Json:
    if reply.tool:
        return {
            "type": "tool_use",
            "id": f"toolu_{secrets.token_hex(4)}",
            "name": reply.tool,
            "input": reply.arguments,
        }
    return {"type": "text", "text": text}


def _stop(reply: Reply) -> Json:
    return {"stop_reason": "tool_use" if reply.tool else "end_turn", "stop_sequence": None}


def _message(call: Call, usage: Json | None) -> Json:
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": call.model,
        "content": [],
        "usage": usage,
    }


def whole(call: Call, reply: Reply) -> Json:
    signed = (
        [{"type": "thinking", "thinking": "hm", "signature": reply.signature}]
        if reply.signature
        else []
    )
    content = [*signed, _block(reply, "".join(reply.pieces))]
    return (
        _message(call, _usage(call, reply, reply.output_tokens))
        | _stop(reply)
        | {"content": content}
    )


def events(call: Call, reply: Reply) -> Iterator[Json]:
    def delta(**change: str) -> Json:
        return {"type": "content_block_delta", "index": index, "delta": change}

    index = 0
    yield {"type": "message_start", "message": _message(call, _usage(call, reply, 1))}
    if reply.signature:
        block = {"type": "thinking", "thinking": "", "signature": ""}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        yield delta(type="thinking_delta", thinking="hm")
        yield delta(type="signature_delta", signature=reply.signature)
        yield {"type": "content_block_stop", "index": 0}
        index = 1
    if not reply.tool or reply.before_fault([reply.tool]):
        yield {
            "type": "content_block_start",
            "index": index,
            "content_block": _block(evolve(reply, arguments={}), ""),
        }
        if reply.tool:
            yield delta(type="input_json_delta", partial_json=json.dumps(reply.arguments))
    for text in () if reply.tool else reply.before_fault(reply.pieces):
        yield delta(type="text_delta", text=text)
    if reply.fault == "error":
        yield error(reply)
    if not reply.fault:
        yield {"type": "content_block_stop", "index": index}
        yield {
            "type": "message_delta",
            "delta": _stop(reply),
            "usage": _usage(call, reply, reply.output_tokens),
        }
        yield {"type": "message_stop"}
