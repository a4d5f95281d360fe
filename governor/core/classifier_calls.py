"""The LLM classifier's calls. Each is a request of its own, under its parent's user and task."""

from typing import NoReturn

import anyio

from ..protocol.errors import CLOSING
from ..protocol.messages import ClassifierCall
from ..protocol.request import SideCall
from ..protocol.sessions import OpenedSession
from ..protocol.values import Prompt
from .request import Request
from .runtime import Runtime
from .tracker import Position, SessionTracker

_MAX_OUTPUT_TOKENS = 64


async def serve(runtime: Runtime) -> NoReturn:
    mailbox = runtime.system.classifier_calls
    while True:
        await mailbox.wait()
        mailbox.take(mailbox.queued)
        while mailbox.in_hand:
            runtime.system.background.start_soon(_answer, runtime, mailbox.in_hand.popleft())


async def _answer(runtime: Runtime, message: ClassifierCall) -> None:
    try:
        text = None
        with anyio.CancelScope(deadline=message.deadline):
            text = await _call(runtime, message)
        message.reply.send(text)
    except Exception as error:
        message.reply.fail(error)
    finally:
        message.refuse(CLOSING)  # if this task was cancelled


async def _call(runtime: Runtime, message: ClassifierCall) -> str:
    system, parent, call = runtime.system, message.parent.request, message.call
    assert parent.complete is not None
    tracker = SessionTracker(runtime, OpenedSession(message.parent.findings.session, None))
    tracker.position = Position(parent.turn, parent.step)
    request = Request(
        tracker=tracker,
        prompt=Prompt(context_tokens=Prompt(call.system + call.text).size),
        model=message.route,
        max_output_tokens=_MAX_OUTPUT_TOKENS,
        # An adapter's callback reaches only the providers that its request does.
        providers=None if parent.complete is system.harness.complete else parent.providers,
        side_call=SideCall("classifier", parent.id),
    )
    async for attempt in request:
        async with attempt:
            text: str = await system.callbacks.run(parent.complete, attempt, call)
    return text or ""
