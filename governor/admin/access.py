"""Who may call what, and the one way that a remote caller's request becomes a call."""

import getpass
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from copy import copy
from functools import cache, wraps
from types import NoneType, UnionType
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, get_args, get_origin

from attrs import field, frozen

from ..actors.system import System
from ..protocol import codec
from ..protocol.commands import AuditEntry, AuditRead
from ..protocol.config.policy import Policy
from ..protocol.config.schema import suggest
from ..protocol.errors import Code, GovernorError
from ..protocol.values import ID_RULE, is_id
from ..storage.query import Reader

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", bound="Service")

READ, MANAGE, AUDIT = CAPABILITIES = ("governor.read", "governor.manage", "governor.audit")


def _set_of(names: Iterable[str]) -> frozenset[str]:
    return frozenset(names)


@frozen
class Principal:
    """Who an admin call is made as: a name for the audit log, and what they may do."""

    name: str
    capabilities: frozenset[str] = field(converter=_set_of)

    def __attrs_post_init__(self) -> None:
        if not is_id(self.name) or not self.capabilities <= set(CAPABILITIES):
            raise ValueError(f"a principal has a name ({ID_RULE}) and some of {CAPABILITIES}")


@frozen
class Method:
    capability: str
    remote: bool
    signature: inspect.Signature
    summary: str


METHODS: dict[str, Method] = {}


def needs(
    capability: str, *, remote: bool = True
) -> Callable[
    [Callable[Concatenate[S, P], Awaitable[T]]], Callable[Concatenate[S, P], Awaitable[T]]
]:
    """`remote=False`: it names a file on this machine, so only local code may call it."""

    def guard(
        method: Callable[Concatenate[S, P], Awaitable[T]],
    ) -> Callable[Concatenate[S, P], Awaitable[T]]:
        @wraps(method)
        async def guarded(self: S, /, *arguments: P.args, **options: P.kwargs) -> T:
            self._require(capability)
            return await method(self, *arguments, **options)

        summary = " ".join((inspect.getdoc(method) or "").partition("\n\n")[0].split())
        signature = inspect.signature(method)
        signature = signature.replace(parameters=list(signature.parameters.values())[1:])
        METHODS[method.__name__] = Method(
            capability=capability, remote=remote, signature=signature, summary=summary
        )
        return guarded

    return guard


def invalid(problem: str) -> GovernorError:
    return GovernorError(Code.CONFIG_INVALID, problem)


def json_types(annotation: Any) -> set[type]:
    """What a remote caller may give for a parameter. A path is never among them."""
    members = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    kinds = {dict if get_origin(member) is Mapping else member for member in members}
    if dict in kinds:
        kinds.discard(str)
    return kinds & {str, int, float, bool, dict, NoneType}


@cache
def os_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "local"


@frozen
class ConfigNotice:
    """The config file differs from the policy that was last imported."""

    text: str
    imported: str  # that policy's fingerprint; another import ends the notice


class Service:
    def __init__(self, system: System, notice: ConfigNotice | None = None) -> None:
        self._system, self._notice = system, notice
        self.principal = Principal(os_user(), CAPABILITIES)
        """Who it acts as."""

    def acting_as(self, principal: Principal) -> Self:
        """The same service, with that principal's name in the audit log and no more rights."""
        other = copy(self)
        other.principal = Principal(
            principal.name, principal.capabilities & self.principal.capabilities
        )
        return other

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Any:
        """Call a method by name with JSON-like arguments, and return JSON-like data."""
        remote = {name: method for name, method in METHODS.items() if method.remote}
        if name not in remote:
            raise invalid(f"there is no such method{suggest(name[:64], remote)}")
        self._require(remote[name].capability)
        parameters = remote[name].signature.parameters
        try:
            remote[name].signature.bind(**arguments)
        except TypeError as error:
            raise invalid(f"{name}: {str(error)[:200]}") from None
        for key, value in arguments.items():
            if key in parameters and parameters[key].kind is not inspect.Parameter.VAR_KEYWORD:
                kinds = json_types(parameters[key].annotation)
                if type(value) not in kinds:
                    raise invalid(f"{key} must be {' or '.join(sorted(k.__name__ for k in kinds))}")
                if type(value) is int and abs(value) >= 2**63:
                    raise invalid(f"{key} is too large")
        return codec.shown(await getattr(self, name)(**arguments))

    def _require(self, capability: str) -> None:
        if capability not in self.principal.capabilities:
            raise GovernorError(Code.FORBIDDEN, f"this needs the capability {capability}")

    def _entry(self, action: str, target: object = "") -> AuditEntry:
        shown = str(target)[:1000].encode(errors="replace").decode()
        return AuditEntry(self.principal.name, action, shown)

    async def _audit_read(
        self, action: str, target: object = "", *, needs_totals: bool = False
    ) -> None:
        """It also brings the daily totals up to date."""
        entry: AuditEntry | None = self._entry(action, target)
        while await self._system.commit(AuditRead(entry, needs_totals)):
            entry = None

    @property
    def _read(self) -> Reader:
        return self._system.reader.read

    async def _policy(self) -> Policy:
        return await self._system.reader.newest_policy()
