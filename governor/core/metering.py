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

    def report(self, usage: Usage | None) -> None:
        if usage is None:
            self.ended = True
        else:
            self.usage, self.size_at_report = usage, self.output_size

    @property
    def answered(self) -> bool:
        return self.usage is not None or self.ended or self.output_size > 0

    def is_final(self, *, cancelled: bool) -> bool:
        """Whether the provider had its last word before the caller left."""
        usage = self.usage
        if self.ended:
            return True
        if usage is None:
            return not (cancelled or self.output_size)
        if self.size_at_report == self.output_size:
            # The opening event of a stream reports the input, with no output or one token.
            return not cancelled or usage.output_tokens > 1
        return not cancelled and usage.output_tokens * _MOST_BYTES_FOR_A_TOKEN >= self.output_size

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
