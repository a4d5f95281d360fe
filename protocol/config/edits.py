"""Changes to policy, as pure functions from one revision to the next.

A patch has the config file's keys. A section or a `quality` mapping is merged, and None puts a
key back to its default.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, TypeVar

import attrs
from attrs import evolve

from ..errors import Code, GovernorError
from . import schema
from .catalogue import Catalogue
from .policy import ModelPolicy, Policy, Rules, UserPolicy, route_name
from .schema import Place

T = TypeVar("T")
Edit = Callable[[Policy], Policy]

_SOURCE = "the update"


def document(entry: object) -> Any:
    """An entry as the config file would give it."""
    if isinstance(entry, tuple):
        return list(entry)
    if not attrs.has(type(entry)):
        return {k: document(v) for k, v in entry.items()} if isinstance(entry, Mapping) else entry
    keys = {name: document(getattr(entry, name)) for name in schema.readers_of(type(entry))}
    if keys.get("allow") == []:
        keys["allow"] = "none"
    if isinstance(entry, ModelPolicy | UserPolicy):  # these are many, so they are kept short
        blank = type(entry)()
        sections = {"groups", "rate_limits", "weights", "timeouts", "parameters"} & keys.keys()
        keys |= {name: None for name in sections if getattr(entry, name) == getattr(blank, name)}
    return {name: value for name, value in keys.items() if value is not None}


def export(policy: Policy) -> dict[str, Any]:
    """The whole policy, as a config that imports to the same."""
    tables: dict[str, Mapping[str, object]] = {"models": policy.models, "users": policy.users}
    return document(policy.rules) | {  # type: ignore[no-any-return]
        kind: {name: document(table[name]) for name in sorted(table)}
        for kind, table in tables.items()
    }


def _merged(old: object, patch: object, named: bool = False) -> object:
    """`named`: its keys are names that users chose, whose letter case matters."""
    if not (isinstance(old, Mapping) and isinstance(patch, Mapping)):
        return patch
    changes = {str(key) if named else str(key).lower(): value for key, value in patch.items()}
    return {
        **old,
        **{k: _merged(old.get(k), v, k == "groups" and not named) for k, v in changes.items()},
    }


def _patched(entry: T, patch: Mapping[str, Any], place: Place) -> T:
    return place.read(schema.section(type(entry)), _merged(document(entry), patch)) or entry


def model(name: str, patch: Mapping[str, Any], catalogue: Catalogue) -> Edit:
    def edit(policy: Policy) -> Policy:
        place = Place().at("models").at(name)
        route = place.read(schema.identifier, name) or ""
        if route not in policy.models and (names := catalogue.names(policy)).readings(route):
            resolved = names.resolve(route)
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


def removal(kind: Literal["models", "users"], name: str) -> Edit:
    def edit(policy: Policy) -> Policy:
        table = dict(getattr(policy, kind))
        if table.pop(name, None) is None:
            why = f"`{kind}` has no {name!r}{schema.suggest(name, table)}"
            raise GovernorError(Code.CONFIG_INVALID, why)
        return evolve(policy, models=table) if kind == "models" else evolve(policy, users=table)

    return edit


def rules(patch: Mapping[str, Any]) -> Edit:
    def edit(policy: Policy) -> Policy:
        place = Place()
        changed: Rules = _patched(policy.rules, patch, place)
        changed.check(place)
        place.check(_SOURCE)
        return evolve(policy, rules=changed)

    return edit


def patch(document: Mapping[str, Any], catalogue: Catalogue) -> Edit:
    """A part of a config, merged into the policy."""

    def edit(policy: Policy) -> Policy:
        sections = {str(key).lower(): value for key, value in document.items()}
        changes: dict[str, Callable[[str, Mapping[str, Any]], Edit]] = {
            "models": partial(model, catalogue=catalogue),
            "users": user,
        }
        for kind, change in changes.items():
            table, place = sections.pop(kind, None) or {}, Place().at(kind)
            entries = place.read(
                schema.table(schema.identifier, lambda e, _: dict(schema.items(e))), table
            )
            place.check(_SOURCE)
            for name, entry in (entries or {}).items():
                policy = change(name, {str(key): value for key, value in entry.items()})(policy)
        return rules(sections)(policy)

    return edit


def replace(new: Policy) -> Edit:
    return lambda policy: evolve(policy, rules=new.rules, models=new.models, users=new.users)


@attrs.frozen
class Change:
    """One entry of the policy, before and after. None: it is not there."""

    kind: str
    name: str
    before: Any
    after: Any

    def by_key(self) -> list[dict[str, Any]]:
        """Each key that differs, with its path in the config file."""
        path = "" if self.kind == "rules" else f"{self.kind}.{self.name}"
        return list(_differing(path, document(self.before), document(self.after)))


def _differing(path: str, before: Any, after: Any) -> Iterator[dict[str, Any]]:
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in {**before, **after}:
            yield from _differing(f"{path}.{key}" if path else key, before.get(key), after.get(key))
    elif before != after:
        yield {"key": path or "rules", "before": before, "after": after}


def entries(policy: Policy) -> dict[str, Mapping[str, Any]]:
    return {"rules": {"": policy.rules}, "models": policy.models, "users": policy.users}


def differences(old: Policy, new: Policy) -> Iterator[Change]:
    olds = entries(old)
    if not old.revision:
        olds["rules"] = {}  # an empty ledger has none
    for kind, after in entries(new).items():
        before = olds[kind]
        if before is not after:
            for name in {**before, **after}:
                was, now = before.get(name), after.get(name)
                if was is not now and was != now:
                    yield Change(kind, name, was, now)
