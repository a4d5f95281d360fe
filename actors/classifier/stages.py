"""The local stages, in order. The first that is sure wins."""

import re
from collections.abc import Callable

from ...protocol.decision import Decision
from ...protocol.values import (
    Classification,
    Prompt,
)
from . import rules

_HALF_WINDOW = 1024
_MAX_FOLLOW_UP = 48
_FOLLOW_UP = re.compile(
    r"(?:(?:yes|yeah|yep|ok|okay|sure|please|right|good|great|fine|and|then|now|more|next|again"
    r"|go on|go ahead|carry on|keep going|continue|proceed|do it|do that|try again|retry"
    r"|sounds good|looks good|好的?|是的?|对|行|可以|嗯|请|继续|接着|然后呢?|再试一次|重试|吧)"
    r"[\s,.!?，。！？…]*+)++"
)


def excerpt(text: str, half: int = _HALF_WINDOW) -> str:
    """The request stands before or after what was pasted, and the cost stays bounded."""
    return text if len(text) <= 2 * half else f"{text[:half]}\n{text[-half:]}"


def given(
    model: Callable[..., Classification], prompt: Prompt, previous: Decision | None
) -> Classification | None:
    """What the conversation or the caller has settled already."""
    if previous is not None and (prompt.tool_result or _is_follow_up(prompt)):
        return previous.classification
    if hint := prompt.hint or ("vision" if prompt.images else None):
        return model(prompt.text, hint, 1, "hint")
    return None


def read(model: Callable[..., Classification], prompt: Prompt) -> Classification:
    if task_type := "tool_use" if prompt.tool_result else rules.task_type(excerpt(prompt.text)):
        return model(prompt.text, task_type, 0.9, "rule")
    return model(prompt.text)


def _is_follow_up(prompt: Prompt) -> bool:
    if len(prompt.text) > _MAX_FOLLOW_UP or prompt.hint or prompt.images:
        return False
    text = prompt.text.strip().lower()
    return not text or _FOLLOW_UP.fullmatch(text) is not None
