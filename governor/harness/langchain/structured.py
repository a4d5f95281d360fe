"""Structured output by a method that each real model carries out in its own way."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableLambda, RunnableMap, RunnablePassthrough

ROUTE_KEY = "llm_governor_route"
"""In a reply's `response_metadata`, where the parser depends on it."""


def structured(
    governed: BaseChatModel,
    models: Mapping[str, BaseChatModel],
    schema: Any,
    *,
    include_raw: bool = False,
    **options: Any,
) -> Runnable[Any, Any]:
    """Each model's own chain is its bound self and then a parser. This keeps both, by route."""
    chains: dict[str, Any] = {
        route: model.with_structured_output(schema, **options) for route, model in models.items()
    }
    call = governed.bind(options_by_route={r: chain.first.kwargs for r, chain in chains.items()})
    parsers = {route: chain.last for route, chain in chains.items()}
    parser: Runnable[Any, Any] = next(iter(parsers.values()))
    if len({type(model) for model in models.values()}) > 1:
        parser = RunnableLambda(lambda reply: parsers[reply.response_metadata[ROUTE_KEY]])
    if not include_raw:
        return call | parser
    parsed = RunnablePassthrough.assign(
        parsed=itemgetter("raw") | parser, parsing_error=lambda _: None
    )
    unparsed = RunnablePassthrough.assign(parsed=lambda _: None)
    return RunnableMap(raw=call) | parsed.with_fallbacks([unparsed], exception_key="parsing_error")
