"""Keeping a request with the provider that made a response or a signature that it refers to."""

from ..protocol.codec import affinity_key
from ..protocol.config.routes import split_route
from ..protocol.errors import Code, Refusal
from ..protocol.values import AUTO
from .tracker import SessionTracker

_WHY = "this request refers to a response or signed reasoning from"


async def reach_for(
    token: str, tracker: SessionTracker, model: str | None, reach: frozenset[str] | None
) -> frozenset[str] | Refusal:
    """The part of `reach`, the caller's providers and routes, that can read `token` back."""
    runtime, state = tracker.runtime, tracker.state
    providers = {split_route(name)[0] for name in reach or ()}
    maker = await runtime.route_that_made(affinity_key(token))
    maker = maker or (providers.pop() if len(providers) == 1 else None)

    name = model or (state.selection_mode != AUTO and state.manual_route) or AUTO
    chosen = None
    if name != AUTO:
        names = runtime.system.catalogue.current.names(runtime.system.ledger.policy.current)
        chosen = named if isinstance(named := names.resolve(name, reach), str) else None
    maker = maker or chosen
    if maker is None:
        why = f"{_WHY} an unknown provider; name its route as `model`"
        return Refusal(Code.PROVIDER_UNAVAILABLE, why)
    provider = split_route(maker)[0]
    if chosen and split_route(chosen)[0] != provider:
        return Refusal(Code.PROVIDER_UNAVAILABLE, f"{_WHY} {maker}, so it cannot go to {chosen}")
    return frozenset(name for name in (reach or [provider]) if split_route(name)[0] == provider)
