"""Refusing `ModelFallbackMiddleware`, which would answer a refusal with an ungoverned model.

A model is never told of its agent's middleware. But that is among its callers.
"""

import sys
from functools import cache
from types import FrameType

from langchain_core.language_models import BaseChatModel

from ...protocol.errors import GovernorError, rival_owner


def refuse_ungoverned_fallback(governed: type[BaseChatModel]) -> None:
    """Raises if the middleware is making this call, and holds a model that is not `governed`."""
    if (module := sys.modules.get("langchain.agents.middleware.model_fallback")) is None:
        return
    code = module.ModelFallbackMiddleware.awrap_model_call.__code__
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    if frame and not all(isinstance(each, governed) for each in frame.f_locals["self"].models):
        refusal = rival_owner("ModelFallbackMiddleware")
        raise _uncaught(module.GraphBubbleUp)(refusal.code, refusal.message)


@cache
def _uncaught(bubbling: type) -> type[GovernorError]:
    """The middleware falls back on any other kind of exception."""
    return type("GovernorError", (GovernorError, bubbling), {})
