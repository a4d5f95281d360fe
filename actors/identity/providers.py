"""From the config to the function that checks credentials."""

import hmac
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from ipaddress import ip_network

from ...protocol.config.settings import IdentitySettings, Settings, address_of
from ...protocol.errors import Code, GovernorError
from ...protocol.host import Identity, IdentityProvider, NoUser
from ...protocol.values import ID_RULE, is_id
from ..runtime.callbacks import Callbacks
from ..runtime.clock import Clock
from .credentials import Identify, with_groups


def identifier_for(
    settings: Settings, custom: IdentityProvider | None, clock: Clock
) -> Identify | None:
    identity = settings.identity
    if (identity.provider == "custom") != (custom is not None):
        why = "`identity.provider: custom` and Extensions(identity=...) each need the other"
        raise GovernorError(Code.CONFIG_INVALID, why)
    callbacks = Callbacks(settings.runtime.callback_timeout_ms)
    if custom is not None:
        return partial(_from_extension, custom, callbacks)
    if identity.provider == "jwt":
        from .tokens import Tokens  # PyJWT is slow to import

        return Tokens(identity, clock, callbacks).identify
    return partial(_from_proxy, identity) if identity.provider == "header" else None


async def _from_extension(
    custom: IdentityProvider, callbacks: Callbacks, headers: Mapping[str, str], peer: str | None
) -> Identity | None:
    async def identify() -> object:
        with suppress(NoUser):
            return await callbacks.run(custom.identify, headers, peer)
        return None

    return await callbacks.ask("the identity provider", Code.IDENTITY_INVALID, _checked, identify)


def _checked(answer: object) -> Identity | None:
    if answer is None or isinstance(answer, Identity):
        return answer
    raise TypeError("identify() returns an Identity or None")


async def _from_proxy(
    settings: IdentitySettings, headers: Mapping[str, str], peer: str | None
) -> Identity | None:
    def header(name: str | None) -> str:
        return headers.get(name.lower(), "") if name else ""

    user = header(settings.header_name)
    if not user:
        return None
    if not _is_trusted(peer, settings.trusted_addresses):
        why = "`peer` is not an address in identity.trusted_addresses"
    elif settings.proxy_header_name and not hmac.compare_digest(
        header(settings.proxy_header_name).encode(errors="replace"),
        (settings.trusted_proxy or "").encode(),
    ):
        why = f"the {settings.proxy_header_name} header is not the trusted proxy's"
    elif not is_id(user):
        why = f"the {settings.header_name} header must be given once, as {ID_RULE}"
    else:
        name, email = header(settings.display_name_header), header(settings.email_header)
        groups = header(settings.groups_header).split(",")
        return with_groups(
            Identity(user, display_name=name, email=email), [g.strip() for g in groups if g.strip()]
        )
    raise GovernorError(Code.IDENTITY_INVALID, why)


def _is_trusted(peer: str | None, networks: tuple[str, ...]) -> bool:
    try:
        address = address_of(peer)
    except ValueError:
        return False
    return any(address in ip_network(network) for network in networks)
