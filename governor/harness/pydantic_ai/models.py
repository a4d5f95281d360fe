"""The forms in which a run is given its real models."""

from copy import copy
from functools import cache
from typing import Any, Self

from pydantic_ai.models import Model
from pydantic_ai.models.wrapper import WrapperModel

from ..tapping import refreshed, tapped


def innermost(model: Model) -> Model:
    """The model beneath any wrappers."""
    return innermost(model.wrapped) if isinstance(model, WrapperModel) else model


def with_tap(model: Model) -> Model:
    """A copy whose SDK client is tapped, or the model itself if it has no such client."""
    if isinstance(model, WrapperModel):
        wrapper = copy(model)
        wrapper.wrapped = with_tap(model.wrapped)
        return wrapper
    has_property = isinstance(getattr(type(model), "client", None), property)
    if not has_property or (client := tapped(getattr(model, "client", None))) is None:
        return model
    own = copy(model)
    own.__class__ = _with_own_client(model.__class__)
    vars(own)["tapped_client"] = client
    return own


@cache
def _with_own_client(base: Any) -> type:
    def client(model: Any) -> Any:
        live = base.client.__get__(model)  # its provider reopens a closed client
        model.tapped_client = refreshed(model.tapped_client, live)
        return model.tapped_client

    return type(base.__name__, (base,), {"client": property(client), "__module__": base.__module__})


def tapped_client(model: Model) -> Any:
    """None unless `with_tap` found a client."""
    return getattr(innermost(model), "tapped_client", None)


class Borrowed(WrapperModel):
    """A model that a run may use but not close.

    A run enters any model that a capability hands it, and at its end closes the provider's client,
    which other runs may be using.
    """

    @property
    def settings(self) -> None:
        """None, or this model's settings would become the run's, and go to every provider."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass
