"""A real chat model, made ready for governed calls."""

from typing import Any, Self

from attrs import frozen
from langchain_core.language_models import BaseChatModel

from ...protocol.errors import rival_owner
from ...providers.conversation import check_extra_body
from ..tapping import tapped

NAME_FIELDS = ("model_name", "model", "model_id", "deployment_name")
_TIMEOUT_FIELDS = ("timeout", "request_timeout", "default_request_timeout")


@frozen(kw_only=True)
class RealModel:
    """It holds a copy, so the caller's own model is never changed."""

    model: BaseChatModel
    is_tapped: bool
    is_anthropic: bool
    has_timeout: bool
    retries: int  # that were switched off, where no tap knows of them

    @classmethod
    def of(cls, route: str, given: object) -> Self:
        """Raises if the model cannot be governed."""
        if not isinstance(given, BaseChatModel):
            raise TypeError(f"give {route} a plain chat model, and bind to the governed one")
        check_extra_body(getattr(given, "extra_body", None))
        model = given.model_copy()
        members: dict[str, Any] = vars(model)
        if "async_client" in members and members["async_client"] is None:
            # ChatAnthropic makes its client on first use, and has no public name for it.
            members["async_client"] = getattr(given, "_async_client", None)
        clients = {name: own for name, each in members.items() if (own := tapped(each))}
        members |= clients
        if members.get("stream_usage") is False:
            members["stream_usage"] = True
        retries = 0 if clients else members.get("max_retries") or 0
        if retries and not type(model).__module__.startswith("langchain_google_genai"):
            raise rival_owner(f"the model for {route} (construct it with max_retries=0)")
        if retries:  # Google's is read at each call, and counts the first try
            members["max_retries"], retries = 1, retries - 1
        return cls(
            model=model,
            is_tapped=bool(clients),
            is_anthropic="anthropic" in model.asdict()["_type"],
            has_timeout=any(map(members.get, _TIMEOUT_FIELDS)),
            retries=retries,
        )
