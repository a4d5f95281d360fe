"""Providers' token counts, as the disjoint buckets of `Usage`. Every usable count is kept."""

from ..protocol.values import MAX_TOKENS, Usage
from .fields import field

# Anthropic's names, in the order of `Usage.counts`. Its input leaves out the cache.
MESSAGES_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)


def count(value: object) -> int | None:
    """None unless it is a count, however it is spelt: 5, 5.0 or "5"."""
    if type(value) is not int:
        try:
            value = None if isinstance(value, bool) else round(float(value))  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
            return None
    return value if value is not None and 0 <= value <= MAX_TOKENS // 4 else None


def including_cache(
    *,
    prompt: object,
    output: object,
    cache_read: object = None,
    cache_write: object = None,
    reasoning: object = None,
    total: object = None,
) -> Usage | None:
    """From counts whose prompt includes the cache. None if there are none."""
    asked, said, whole = count(prompt), count(output), count(total) or 0
    if asked is None and said is None and not whole:
        return None
    said, thought = said or 0, count(reasoning) or 0
    read, written = count(cache_read) or 0, count(cache_write) or 0
    if asked is None:
        asked = max(read + written, whole - said)
    elif read + written > asked and whole >= asked + read + written + said:
        asked += read + written  # a gateway that passes on Anthropic's counts, beside the prompt
    read = min(read, asked)
    if read + written > asked:  # the same tokens were reported as both
        written = max(0, min(written, asked) - read)
    # Some providers count reasoning beside the output, not in it. The total tells which.
    said = max(said, whole - asked)
    if not whole and thought > said:
        said += thought
    return Usage(
        input_tokens=asked - read - written,
        output_tokens=said,
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=thought,
    )


def of_openai(usage: object, input: str, output: str) -> Usage | None:
    """OpenAI's two APIs differ only in what they call the input and the output."""
    if usage is None:
        return None
    details = field(usage, f"{input}_tokens_details")
    return including_cache(
        prompt=field(usage, f"{input}_tokens"),
        output=field(usage, f"{output}_tokens"),
        cache_read=(
            count(field(details, "cached_tokens"))
            or count(field(usage, "prompt_cache_hit_tokens"))  # DeepSeek
            or count(field(usage, "num_cached_tokens"))  # Mistral
            or count(field(usage, "cached_tokens"))  # Moonshot
            or field(usage, "cache_read_input_tokens")  # gateways to Anthropic
        ),
        cache_write=(
            count(field(details, "cache_write_tokens"))
            or field(usage, "cache_creation_input_tokens")
        ),
        reasoning=(
            count(field(field(usage, f"{output}_tokens_details"), "reasoning_tokens"))
            or field(usage, "reasoning_tokens")
        ),
        total=field(usage, "total_tokens"),
    )


def of_messages(usage: object) -> Usage | None:
    """Anthropic's. Its own counts leave out compaction, advisors and a model that declined."""
    own = [count(field(usage, name)) for name in MESSAGES_COUNTS]
    if all(each is None for each in own):
        return None
    answering, beside = [0] * len(own), [0] * len(own)
    iterations = field(usage, "iterations")
    for iteration in iterations if isinstance(iterations, list) else ():
        sums = answering if field(iteration, "type") in ("message", "fallback_message") else beside
        for position, name in enumerate(MESSAGES_COUNTS):
            sums[position] += count(field(iteration, name)) or 0
    fresh, output, read, written = (
        min(max(top or 0, summed) + more, MAX_TOKENS)
        for top, summed, more in zip(own, answering, beside, strict=True)
    )
    thinking = field(field(usage, "output_tokens_details"), "thinking_tokens")
    return Usage(
        input_tokens=fresh,
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=count(thinking) or 0,
    )
