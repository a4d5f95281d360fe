"""The harness's callbacks, made over the wire."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from attrs import evolve

from ..core.attempt import Attempt
from ..protocol import codec, wire
from ..protocol.config.catalogue import ModelInfo
from ..protocol.decision import Decision
from ..protocol.host import AuxiliaryCall, Harness
from . import attempts

Call = Callable[[str, dict[str, Any]], Awaitable[wire.Answer]]


def harness_for(hello: wire.Hello, call: Call) -> Harness:
    async def catalogue() -> dict[str, list[ModelInfo]]:
        listing = (await call("catalogue", {})).value
        return {
            provider: [ModelInfo(**model) for model in models]
            for provider, models in listing.items()
        }

    async def complete(attempt: Attempt, asked: AuxiliaryCall) -> str:
        answer = await call("complete", {**attempts.view(attempt), **codec.plain(asked)})
        attempts.conclude(attempt, evolve(answer, cancelled=False))
        return str(answer.value)

    async def about_decision(name: str, decision: Decision) -> bool:
        return (await call(name, {"decision": codec.shown(decision)})).value is True

    offered: dict[str, Any] = {"catalogue": catalogue, "complete": complete}
    offered |= {name: partial(about_decision, name) for name in ("append_decision", "has_decision")}
    if not offered.keys() >= set(hello.callbacks):
        raise ValueError(f"callbacks must be among {', '.join(offered)}")
    return Harness(
        **{name: offered[name] for name in hello.callbacks}, recovery_owners=hello.recovery_owners
    )
