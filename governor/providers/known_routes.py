"""What providers and model families are known to reject, so that no call is wasted on learning it.

Whatever this misses is learnt from the server's own error, in `rejections`.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ..protocol.config.routes import split_route
from .quirks import NONE, Quirks

_SAMPLING = frozenset({"temperature", "top_p", "top_k"})
_PENALTIES = frozenset({"presence_penalty", "frequency_penalty"})
_LOGITS = frozenset({"logprobs", "top_logprobs", "logit_bias"})
_OLDER_KEY = Quirks(limit_key="max_tokens")  # it ignores or rejects the newer one

_HOSTS = {
    "api.openai.com": "openai",
    "api.deepseek.com": "deepseek",
    "generativelanguage.googleapis.com": "gemini",
    "api.x.ai": "xai",
    "openrouter.ai": "openrouter",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral",
    "ollama.com": "ollama",
    "api.z.ai": "zai",
}
_PROVIDERS = {
    "deepseek": _OLDER_KEY,
    "ollama": _OLDER_KEY,
    "zai": _OLDER_KEY,
    "mistral": _OLDER_KEY,
    "gemini": Quirks(rejected=_PENALTIES),
    "groq": Quirks(rejected=_LOGITS),
}

_OPENAI_REASONING = re.compile(r"o\d($|-)|gpt-([5-9]|\d\d\b)(?!-chat)")
_REASONS_ONLY_IF_ASKED = re.compile(r"gpt-5\.[1-4](?!\d|-(chat|pro|codex))")
_CLAUDE_WITHOUT_SAMPLING = re.compile(
    r"claude-(opus-4[-.][78]|(opus|sonnet|fable|mythos)-5|haiku-5[-.]5)"
)


def quirks_of(route: str, host: str | None, body: Mapping[str, Any]) -> Quirks:
    """`route` is the one whose quirks apply, which `same_as` may have named."""
    effort = body.get("reasoning_effort")
    if isinstance(reasoning := body.get("reasoning"), Mapping):
        effort = reasoning.get("effort")
    thinking = body.get("thinking")
    is_thinking = isinstance(thinking, Mapping) and thinking.get("type") != "disabled"
    return _quirks_of(route, host, effort if isinstance(effort, str) else None, is_thinking)


@lru_cache(1024)
def _quirks_of(route: str, host: str | None, effort: str | None, is_thinking: bool) -> Quirks:
    provider, model = split_route(route.lower())
    provider = _HOSTS.get(host or "", provider)
    if provider == "openrouter":
        return _OLDER_KEY  # it fits each request to the provider behind it
    of_provider = _PROVIDERS.get(provider, NONE)
    if host == "api.openai.com":
        of_provider = Quirks(limit_key="max_completion_tokens")
    return of_provider.over(_of_family(model.rpartition("/")[2], effort, is_thinking))


def _of_family(model: str, effort: str | None, is_thinking: bool) -> Quirks:
    if _OPENAI_REASONING.match(model) and not model.startswith("gpt-35"):
        reasons = effort != "none" if effort else not _REASONS_ONLY_IF_ASKED.match(model)
        rejected = _SAMPLING | _PENALTIES | _LOGITS if reasons else frozenset()
        return Quirks(limit_key="max_completion_tokens", rejected=rejected)
    if _CLAUDE_WITHOUT_SAMPLING.search(model) or ("claude" in model and is_thinking):
        return Quirks(rejected=_SAMPLING)
    if model.startswith(("grok-3-mini", "grok-4", "grok-code")):
        stop = frozenset() if "non-reasoning" in model else {"stop"}
        return Quirks(rejected=_PENALTIES | stop)
    return _OLDER_KEY if model.startswith("deepseek") else NONE
