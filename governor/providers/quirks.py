"""What a route is known not to take."""

from collections.abc import Mapping

from attrs import field, frozen

CHAT_LIMIT_KEYS = ("max_tokens", "max_completion_tokens")

TUNING = frozenset(
    """temperature top_p top_k min_p presence_penalty frequency_penalty repetition_penalty seed
    logit_bias logprobs top_logprobs stop reasoning_effort reasoning thinking verbosity
    parallel_tool_calls prediction service_tier store metadata user safety_identifier
    prompt_cache_key prompt_cache_retention stream_options""".split()  # noqa: SIM905
)
"""Parameters without which a request still asks for the same thing."""


@frozen(kw_only=True)
class Quirks:
    rejected: frozenset[str] = frozenset()
    renamed: Mapping[str, str] = field(factory=dict)
    limit_key: str | None = None  # the one of `CHAT_LIMIT_KEYS` that it honours
    max_output_tokens: int | None = None

    def over(self, other: "Quirks") -> "Quirks":
        """Both together. Where they disagree, this one stands."""
        if self is NONE or other is NONE:
            return other if self is NONE else self
        return Quirks(
            rejected=self.rejected | other.rejected,
            renamed={**other.renamed, **self.renamed},
            limit_key=self.limit_key or other.limit_key,
            max_output_tokens=self.max_output_tokens or other.max_output_tokens,
        )


NONE = Quirks()
