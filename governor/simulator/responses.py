"""Replies in the Responses protocol."""

import json
import secrets
from collections.abc import Iterator

from . import chat
from .script import Call, Json, Reply

error = chat.error


def _usage(call: Call, reply: Reply) -> Json | None:
    prompt, output = reply.input_for(call), reply.output_tokens
    usual = {
        "input_tokens": prompt + reply.cached_tokens,
        "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": prompt + reply.cached_tokens + output,
    }
    return reply.count(call, usual)


def _item(reply: Reply, done: bool) -> Json:
    status = "completed" if done else "in_progress"
    if reply.tool:
        call = {
            "call_id": f"call_{secrets.token_hex(4)}",
            "name": reply.tool,
            "arguments": json.dumps(reply.arguments),
        }
        return {"type": "function_call", "id": "fc_1", "status": status, **call}
    content = [_part("".join(reply.pieces))] if done else []
    return {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "status": status,
        "content": content,
    }


def _part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _opening(call: Call) -> Json:
    return {
        "id": f"resp_{secrets.token_hex(8)}",
        "object": "response",
        "created_at": 0,
        "model": call.model,
        "status": "in_progress",
        "output": [],
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
    }


def whole(call: Call, reply: Reply) -> Json:
    signed = (
        [{"type": "reasoning", "id": reply.signature, "summary": []}] if reply.signature else []
    )
    output = [*signed, _item(reply, True)]
    return {**_opening(call), "status": "completed", "output": output, "usage": _usage(call, reply)}


def _events(call: Call, reply: Reply) -> Iterator[Json]:
    opening, item = _opening(call), _item(reply, True)
    at = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    yield {"type": "response.created", "response": opening}
    if not reply.tool:
        yield {"type": "response.output_item.added", "output_index": 0, "item": _item(reply, False)}
        yield {"type": "response.content_part.added", **at, "part": _part("")}
        for text in reply.before_fault(reply.pieces):
            yield {"type": "response.output_text.delta", **at, "delta": text, "logprobs": []}
    elif reply.before_fault([item]):
        yield {"type": "response.output_item.added", "output_index": 0, "item": item}
    if reply.fault == "error":
        failed = {"status": "failed", "error": {"code": reply.code, "message": reply.message}}
        yield {"type": "response.failed", "response": opening | failed}
    if not reply.fault:
        yield {"type": "response.output_item.done", "output_index": 0, "item": item}
        done = {"status": "completed", "output": [item], "usage": _usage(call, reply)}
        yield {"type": "response.completed", "response": opening | done}


def events(call: Call, reply: Reply) -> Iterator[Json]:
    return ({**event, "sequence_number": n} for n, event in enumerate(_events(call, reply)))
