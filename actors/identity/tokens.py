"""Checking a JSON Web Token. Its times are read against the governor's clock."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jwt

from ...protocol.config.settings import IdentitySettings
from ...protocol.errors import Code, GovernorError
from ...protocol.host import Identity
from ...protocol.values import ID_RULE, is_blank, is_id
from ..runtime.callbacks import Callbacks
from ..runtime.clock import Clock
from .credentials import with_groups
from .key_set import KeySet

MAX_TOKEN_CHARACTERS = 65_536
_LAST_SECOND = 32_503_680_000  # the year 3000
_PROBLEMS: dict[type[Exception], str] = {
    jwt.InvalidSignatureError: "has a wrong signature",
    jwt.InvalidAlgorithmError: "uses an algorithm that is not in identity.jwt_algorithms",
    jwt.InvalidIssuerError: "is not from identity.jwt_issuer",
    jwt.InvalidAudienceError: "is not for identity.jwt_audience",
    jwt.MissingRequiredClaimError: "lacks exp, iss or aud",
}


def _invalid(problem: str) -> GovernorError:
    return GovernorError(Code.IDENTITY_INVALID, f"the token {problem}")


class Tokens:
    def __init__(self, settings: IdentitySettings, clock: Clock, callbacks: Callbacks) -> None:
        self._settings = settings
        self._clock = clock
        self._key_set = KeySet(settings, clock, callbacks) if settings.jwt_jwks_url else None
        self._static = {} if self._key_set else _static_keys(settings)

    async def identify(self, headers: Mapping[str, str], peer: str | None) -> Identity | None:
        settings = self._settings
        token = headers.get(settings.jwt_header_name.lower(), "")
        if not token:
            return None
        if len(token) > MAX_TOKEN_CHARACTERS:
            raise _invalid(f"is longer than {MAX_TOKEN_CHARACTERS} characters")
        if settings.jwt_scheme:
            scheme, _, token = token.partition(" ")
            if scheme.lower() != settings.jwt_scheme.lower():
                raise _invalid(f"must follow the word {settings.jwt_scheme}")
        try:
            claims = await self._verify(token.strip())
        except (jwt.PyJWTError, ValueError, TypeError, RecursionError) as error:
            problem = _PROBLEMS.get(type(error), "is malformed")
        else:
            return self._identity(claims)
        raise _invalid(problem)  # out here, so that it is not chained to the token's words

    async def _verify(self, token: str) -> dict[str, Any]:
        settings, header = self._settings, jwt.get_unverified_header(token)
        algorithm = header.get("alg")
        if algorithm not in settings.jwt_algorithms:
            raise jwt.InvalidAlgorithmError

        def decode(keys: list[Any]) -> dict[str, Any] | None:
            for key in keys:
                try:
                    return jwt.decode(
                        token,
                        key,
                        [algorithm],
                        {
                            "require": ["exp"],
                            "verify_exp": False,
                            "verify_nbf": False,
                            "verify_iat": False,
                            "verify_sub": False,
                        },
                        issuer=[settings.jwt_issuer or ""],
                        audience=settings.jwt_audience,
                    )
                except (jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):
                    continue  # the last two: a key of another kind
            return None

        if self._key_set is None:
            claims = decode([self._static.get(algorithm)])
        else:
            claims = decode(await self._key_set.matching(header))
            if claims is None:
                claims = decode(await self._key_set.matching(header, refetch=True))
        if claims is None:
            raise jwt.InvalidSignatureError
        return claims

    def _identity(self, claims: dict[str, Any]) -> Identity:
        settings, now = self._settings, self._clock.now() / 1000
        leeway = settings.jwt_clock_tolerance_ms / 1000
        expires, begins = claims["exp"], claims.get("nbf", 0)
        if not {type(expires), type(begins)} <= {int, float}:
            raise _invalid("has an exp or nbf that is not a number")
        if not now - leeway < expires:
            raise _invalid("has expired")
        if not begins <= now + leeway:
            raise _invalid("is not valid yet")
        user = claims.get(settings.jwt_subject_claim)
        user = str(user) if type(user) is int else user
        if not is_id(user):
            code = Code.IDENTITY_REQUIRED if is_blank(user) else Code.IDENTITY_INVALID
            raise GovernorError(code, f"the token's {settings.jwt_subject_claim} must be {ID_RULE}")
        identity = Identity(
            user,
            display_name=claims.get("name"),
            email=claims.get("email"),
            expires_at=datetime.fromtimestamp(min(expires, _LAST_SECOND) + leeway, UTC),
        )
        return with_groups(identity, claims.get(settings.jwt_groups_claim or ""))


def _static_keys(settings: IdentitySettings) -> dict[str, Any]:
    """The key, parsed once for each algorithm that it suits."""
    material, keys = settings.jwt_key or "", {}
    if settings.jwt_key_file:
        try:
            material = Path(settings.jwt_key_file).read_text("utf-8-sig").strip()
        except (OSError, UnicodeDecodeError) as error:
            cause = getattr(error, "strerror", "it is not UTF-8 text")
            why = f"identity.jwt_key_file cannot be read: {cause}"
            raise GovernorError(Code.CONFIG_INVALID, why) from None
    for name in settings.jwt_algorithms if material else ():
        try:
            key = jwt.get_algorithm_by_name(name).prepare_key(material)
        except (jwt.PyJWTError, ValueError, TypeError):
            continue
        keys[name] = key.public_key() if hasattr(key, "public_key") else key
    if not keys:
        why = "identity: the key suits none of jwt_algorithms; give a PEM key, or a secret for HS"
        raise GovernorError(Code.CONFIG_INVALID, why)
    return keys
