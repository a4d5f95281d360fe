"""Which usage an attempt is charged for, given how it ended."""

from attrs import evolve

from ..protocol.values import Usage, estimate_tokens

# No tokenizer averages more bytes than this, so a smaller count cannot be the final one.
_MOST_BYTES_FOR_A_TOKEN = 16
NO_USAGE = Usage()


class Meter:
    """What the harness has told us about one attempt."""

    __slots__ = ("ended", "output_size", "size_at_report", "usage")

    def __init__(self) -> None:
        self.usage: Usage | None = None
        self.output_size = 0
        self.size_at_report = -1
        self.ended = False  # the provider finished, and will report nothing more

    def report(self, usage: Usage | None, *, is_stale: bool = False) -> None:
        if usage is None:
            self.ended = True
        elif usage != self.usage:  # saying the same again does not make it the last word
            self.usage, self.size_at_report = usage, -1 if is_stale else self.output_size

    @property
    def answered(self) -> bool:
        return self.usage is not None or self.ended or self.output_size > 0

    def is_final(self, *, cut_off: bool) -> bool:
        """Whether what was reported is the whole count. `cut_off`: the caller left first."""
        usage = self.usage
        if usage is None:
            return False
        if self.output_size and not usage.output_tokens:
            # Only as the provider's last word, which says that the call was free.
            return self.ended and self.size_at_report == self.output_size and usage == NO_USAGE
        cut_off = cut_off and not self.ended
        if self.size_at_report == self.output_size:
            # The opening event of a stream reports the input, with no output or one token.
            return not cut_off or usage.output_tokens > 1
        return not cut_off and usage.output_tokens * _MOST_BYTES_FOR_A_TOKEN >= self.output_size

    def estimate(self, context_tokens: int) -> Usage:
        """From the context and the output seen, and never below what was reported."""
        usage = self.usage or NO_USAGE
        knows_input = usage.total_tokens > usage.output_tokens
        return evolve(
            usage,
            input_tokens=usage.input_tokens if knows_input else context_tokens,
            output_tokens=max(usage.output_tokens, estimate_tokens(self.output_size)),
            estimated=True,
        )

    def charged(self, context_tokens: int, *, cut_off: bool, failed: bool, is_free: bool) -> Usage:
        """`failed`: the provider did. `is_free`: the policy does not charge for missing usage."""
        if self.usage is not None and self.is_final(cut_off=cut_off):
            return self.usage
        if self.usage is None and not cut_off and (is_free or (failed and not self.output_size)):
            return NO_USAGE
        return self.estimate(context_tokens)
