"""Changes to policy, as pure functions that the commit applies to the newest revision.

A patch has the config file's keys. A section or a `quality` mapping is merged, and None puts a
key back to its default.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs
from attrs import evolve

from . import schema
from .policy import ModelPolicy, Policy, UserPolicy, route_name
from .routes import RouteNames
from .schema import Place

T = TypeVar("T")
Edit = Callable[[Policy], Policy]

_SOURCE = "the update"


def _document(entry: object) -> Any:
    """An entry as the config file would give it."""
    if not attrs.has(type(entry)):
        return entry
    document = {name: _document(getattr(entry, name)) for name in schema.readers_of(type(entry))}
    if document.get("allow") == ():
        document["allow"] = "none"
    return document


def _merged(old: object, patch: object) -> object:
    if not (isinstance(old, Mapping) and isinstance(patch, Mapping)):
        return patch
    changes = {str(key).lower(): value for key, value in patch.items()}
    return {**old, **{key: _merged(old.get(key), value) for key, value in changes.items()}}


def _patched(entry: T, patch: Mapping[str, Any], place: Place) -> T:
    return place.read(schema.section(type(entry)), _merged(_document(entry), patch)) or entry


def model(name: str, patch: Mapping[str, Any]) -> Edit:
    def edit(policy: Policy) -> Policy:
        place = Place().at("models").at(name)
        route = place.read(schema.identifier, name) or ""
        if route not in policy.models and RouteNames(policy.models).readings(route):
            resolved = RouteNames(policy.models).resolve(route)
            if not isinstance(resolved, str):
                raise resolved.error()
            route = resolved
        elif route:
            place.read(route_name, route)
        entry = _patched(policy.models.get(route, ModelPolicy()), patch, place)
        place.check(_SOURCE)
        return evolve(policy, models={**policy.models, route: entry})

    return edit


def user(name: str, patch: Mapping[str, Any]) -> Edit:
    def edit(policy: Policy) -> Policy:
        place = Place().at("users").at(name)
        user_id = place.read(schema.identifier, name) or ""
        if any(key.lower() == "allow" and not value for key, value in patch.items()):
            # In the file this means every model. Here it may be the last one being removed.
            place.at("allow").note('is empty; say "none" for no model, or "default" for all')
        entry = _patched(policy.users.get(user_id, UserPolicy()), patch, place)
        place.check(_SOURCE)
        return evolve(policy, users={**policy.users, user_id: entry})

    return edit
