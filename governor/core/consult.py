"""The classifier's call, as a request of its own under its parent's user and task."""

from ..protocol.host import AuxiliaryCall
from ..protocol.messages import Admit, Errand
from ..protocol.records import OpenedSession
from ..protocol.values import Prompt
from .cursor import Cursor
from .request import Request
from .runtime import Runtime

_MAX_OUTPUT_TOKENS = 64


async def consult(runtime: Runtime, parent: Admit, route: str, call: AuxiliaryCall) -> str:
    assert parent.complete is not None
    cursor = Cursor(runtime, OpenedSession(parent.session, None))
    cursor.turn, cursor.step = parent.turn, parent.step
    prompt = Prompt(context_tokens=Prompt(call.system + call.text).size)
    # An adapter's callback reaches only the providers that its request does.
    reach = None if parent.complete is runtime.system.harness.complete else parent.providers
    errand = Errand("classifier", parent.request_id)
    async for attempt in Request(cursor, prompt, route, _MAX_OUTPUT_TOKENS, reach, None, errand):
        async with attempt:
            text: str = await runtime.system.callbacks.run(parent.complete, attempt, call)
    return text
