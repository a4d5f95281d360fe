"""The config file's schema: start-up settings, and the policy that seeds a new ledger."""

import os
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any, Literal
from urllib.parse import urlsplit

from attrs import Factory, frozen

from ..values import TASK_TYPES, TaskType
from . import schema
from .policy import ModelPolicy, Policy, Rules, UserPolicy, route_name
from .schema import Invalid, Place, choice, identifier, setting, subsection, switch, text, whole

_ALGORITHMS = (
    *(family + bits for family in ("HS", "RS", "PS", "ES") for bits in ("256", "384", "512")),
    "EdDSA",
)
_port = whole(0, 65_535)


def _network(value: object, place: Place) -> str:
    try:
        return str(ip_network(text(value, place)))
    except ValueError:
        raise Invalid("must be an IP address or a network, such as 10.0.0.0/8") from None


def _path(value: object, place: Place) -> str:
    path = text(os.fspath(value) if isinstance(value, os.PathLike) else value, place)
    if not path or "://" in path:
        raise Invalid("must be a file's path")
    return path


def is_postgres_url(value: object) -> bool:
    return isinstance(value, str) and value.startswith(("postgresql://", "postgres://"))


def _server_url(value: object, place: Place) -> str:
    if not is_postgres_url(value):
        raise Invalid("must start with postgresql://")
    return text(value, place)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or address_of(host).is_loopback
    except ValueError:
        return False


def address_of(host: str | None) -> IPv4Address | IPv6Address:
    address = ip_address(host or "")
    return getattr(address, "ipv4_mapped", None) or address


def _key_set_url(value: object, place: Place) -> str:
    with suppress(ValueError):
        url = urlsplit(text(value, place))
        if url.scheme == "https" or (url.scheme == "http" and is_loopback(url.hostname)):
            return url.geturl()
    raise Invalid("must be an https URL, or an http one on loopback")


def _only_true(value: object, place: Place) -> bool:
    if not switch(value, place):
        raise Invalid("can only be true: no call is admitted without the ledger")
    return True


def _schema_version(value: object, _: Place) -> int:
    if str(value) != "1":
        raise Invalid("must be 1; a later version needs a later llm-governor")
    return 1


@frozen
class IdentitySettings:
    provider: Literal["local", "header", "jwt", "custom"] = setting(
        choice("local", "header", "jwt", "custom"), "local"
    )
    local_user_id: str = setting(identifier, "local")
    header_name: str | None = setting(identifier)
    trusted_addresses: tuple[str, ...] = setting(
        schema.list_of(_network), ("127.0.0.0/8", "::1/128")
    )
    trusted_proxy: str | None = setting(text, secret=True)
    proxy_header_name: str | None = setting(identifier)
    display_name_header: str | None = setting(identifier)
    email_header: str | None = setting(identifier)
    groups_header: str | None = setting(identifier)
    jwt_groups_claim: str | None = setting(identifier)
    jwt_issuer: str | None = setting(text)
    jwt_audience: str | None = setting(text)
    jwt_algorithms: tuple[str, ...] = setting(schema.list_of(choice(*_ALGORITHMS)), ())
    jwt_key: str | None = setting(text, secret=True)
    jwt_key_file: str | None = setting(_path)
    jwt_jwks_url: str | None = setting(_key_set_url, secret=True)
    jwt_jwks_cache_ms: int = setting(whole(1, 86_400_000), 300_000)
    jwt_jwks_cooldown_ms: int = setting(whole(0, 3_600_000), 10_000)
    jwt_subject_claim: str = setting(identifier, "sub")
    jwt_header_name: str = setting(identifier, "authorization")
    jwt_scheme: str = setting(text, "Bearer")
    jwt_clock_tolerance_ms: int = setting(whole(0, 3_600_000), 0)

    def check(self, place: Place) -> None:
        """Note the problems that lie between keys."""
        needed: list[str] = []
        if self.provider == "header":
            needed = ["header_name", *["trusted_proxy"] * bool(self.proxy_header_name)]
        elif self.provider == "jwt":
            needed = ["jwt_issuer", "jwt_audience", "jwt_algorithms"]
            if sum(map(bool, (self.jwt_key, self.jwt_key_file, self.jwt_jwks_url))) != 1:
                place.note("needs exactly one of jwt_key, jwt_key_file and jwt_jwks_url")
            shared = [name.startswith("HS") for name in self.jwt_algorithms]
            if any(shared) and (self.jwt_jwks_url or not all(shared)):
                place.at("jwt_algorithms").note("cannot use HS algorithms beside a public key")
            if self.jwt_jwks_cooldown_ms > self.jwt_jwks_cache_ms:
                place.at("jwt_jwks_cooldown_ms").note("must not be above jwt_jwks_cache_ms")
        for name in needed:
            if not getattr(self, name):
                place.at(name).note(f"is needed when the provider is {self.provider}")


@frozen
class StorageSettings:
    enabled: bool = setting(_only_true, True)
    path: str = setting(_path, "")  # `load_config` fills in the default
    url: str | None = setting(_server_url, secret=True)
    lock_timeout_ms: int = setting(whole(0, 600_000), 5_000)
    lease_ms: int = setting(whole(500, 3_600_000), 30_000)
    worker: Literal["process", "thread"] = setting(choice("process", "thread"), "process")


@frozen
class ClassifierSettings:
    model_path: str | None = setting(_path)
    preset_hints: Mapping[str, TaskType] = setting(
        schema.table(identifier, choice(*TASK_TYPES)), Factory(dict)
    )


@frozen
class RuntimeSettings:
    max_in_flight: int = setting(whole(1, 10**7), 20_000)
    callback_timeout_ms: int = setting(whole(1, 600_000), 5_000)
    close_timeout_ms: int = setting(whole(0, 3_600_000), 5_000)


@frozen
class UiSettings:
    enabled: bool = setting(switch, True)
    port: int | None = setting(_port)


@frozen
class CompatApiSettings:
    enabled: bool = setting(switch, False)
    port: int | None = setting(_port)
    listen: str = setting(text, "127.0.0.1")
    token: str | None = setting(text, secret=True)
    allowed_origin: str | None = setting(text)


@frozen
class Settings:
    """What always comes from the file, never from the ledger."""

    schema_version: int = setting(_schema_version, 1)
    identity: IdentitySettings = subsection(IdentitySettings)
    storage: StorageSettings = subsection(StorageSettings)
    classifier: ClassifierSettings = subsection(ClassifierSettings)
    runtime: RuntimeSettings = subsection(RuntimeSettings)
    ui: UiSettings = subsection(UiSettings)
    compat_api: CompatApiSettings = subsection(CompatApiSettings)


@frozen
class Config:
    settings: Settings
    policy: Policy
    source: str


_READERS = {
    **schema.readers_of(Settings),
    **schema.readers_of(Rules),
    "models": schema.table(route_name, schema.section(ModelPolicy)),
    "users": schema.table(identifier, schema.section(UserPolicy)),
}


def parse_config(document: object, source: str, place: Place) -> Config:
    """Check the whole document, and raise one `CONFIG_INVALID` that lists every problem."""
    found = place.read(lambda value, top: schema.read_keys(_READERS, value, top), document) or {}

    def keys_of(cls: type) -> dict[str, Any]:
        return {key: found[key] for key in schema.readers_of(cls) if found.get(key) is not None}

    settings, rules = Settings(**keys_of(Settings)), Rules(**keys_of(Rules))
    settings.identity.check(place.at("identity"))
    rules.check(place)
    place.check(source)
    policy = Policy(rules=rules, models=found.get("models") or {}, users=found.get("users") or {})
    return Config(settings, policy, source)
