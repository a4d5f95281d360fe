"""Letting Anthropic's prompt caching middleware work on a governed model.

That middleware does nothing unless its model is a `ChatAnthropic`.
"""

import sys
from collections.abc import Iterable
from functools import cache
from inspect import getattr_static
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

M = TypeVar("M", bound=BaseChatModel)


def as_chat_anthropic(governed: M, real: Iterable[BaseChatModel]) -> M:
    """The same model, also a `ChatAnthropic` if one of the real ones is."""
    base = getattr(sys.modules.get("langchain_anthropic"), "ChatAnthropic", None)
    model = next((each for each in real if base and isinstance(each, base)), None)
    if model is None:
        return governed
    fields = {**dict(model), **dict(governed)}
    both: M = _also(type(governed), base).model_construct(governed.model_fields_set, **fields)
    return both


@cache
def _also(governed: type, base: type) -> Any:
    """It takes over none of `base`'s ways to make a call, so none can go round the governor."""
    kept = {
        name: getattr_static(governed, name)
        for name, member in vars(base).items()
        if hasattr(BaseChatModel, name)
        and not name.startswith("__")
        and (callable(member) or isinstance(member, property | classmethod))
        and not name.startswith("model_")
    }
    return type(governed.__name__, (governed, base), {**kept, "__module__": governed.__module__})


def without_cache_marks(messages: list[BaseMessage]) -> list[BaseMessage]:
    """For another provider, which may reject them."""

    def unmarked(block: Any) -> Any:
        return (
            {k: v for k, v in block.items() if k != "cache_control"}
            if type(block) is dict
            else block
        )

    return [
        message
        if isinstance(message.content, str)
        else message.model_copy(update={"content": list(map(unmarked, message.content))})
        for message in messages
    ]
