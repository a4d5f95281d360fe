"""The harness's live providers and models, and how they combine with policy."""

from collections.abc import Iterable, Mapping

from attrs import evolve, field, frozen

from ..values import check_count, is_id
from .policy import DEFAULT_CAPABILITIES, ModelPolicy, Policy
from .routes import RouteNames, split_route


@frozen
class ModelInfo:
    """What the harness knows of a model. None is unknown."""

    id: str
    vision: bool | None = field(default=None, kw_only=True)
    context_window: int | None = field(default=None, kw_only=True)
    max_output_tokens: int | None = field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        for name in ("context_window", "max_output_tokens"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 1)


@frozen(eq=False)
class Catalogue:
    providers: frozenset[str] | None = None  # None: every provider in the policy is active
    models: Mapping[str, ModelInfo] = field(factory=dict)

    @classmethod
    def of(cls, listing: Mapping[str, Iterable[str | ModelInfo]]) -> "Catalogue":
        models = {}
        for provider, entries in listing.items():
            if not is_id(provider) or ":" in provider or isinstance(entries, str):
                raise ValueError("a provider has a name without a colon, and a list of models")
            for entry in entries:
                info = entry if isinstance(entry, ModelInfo) else ModelInfo(entry)
                if not (is_id(info.id) and is_id(route := f"{provider}:{info.id}")):
                    raise ValueError("a model's id is short plain text")
                models[route] = info
        return cls(frozenset(listing), models)

    def is_active(self, route: str) -> bool:
        return self.providers is None or split_route(route)[0] in self.providers

    def names(self, policy: Policy) -> RouteNames:
        return RouteNames(self.merge(policy.models), self.providers)

    def merge(self, configured: Mapping[str, ModelPolicy]) -> Mapping[str, ModelPolicy]:
        listed = {
            route: _merged(configured.get(route, ModelPolicy()), info)
            for route, info in self.models.items()
        }
        return {**configured, **listed}


def _merged(model: ModelPolicy, info: ModelInfo) -> ModelPolicy:
    able = model.capabilities
    if able is None and info.vision:
        able = (*DEFAULT_CAPABILITIES, "vision")
    elif able is not None and info.vision is False:
        able = tuple(name for name in able if name != "vision")
    return evolve(
        model,
        capabilities=able,
        context_window=model.context_window or info.context_window,
        max_output_tokens=model.max_output_tokens or info.max_output_tokens,
    )
