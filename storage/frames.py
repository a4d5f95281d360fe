"""What the host and its ledger worker say to each other.

The host numbers its questions, and the worker answers each once, under the same number:

    Open -> Opened      Batch -> Receipt      Read -> the query's result

Any of them may be answered with a `Refusal`. Batches have a socket of their own. On the other,
under number 0, the worker also sends its log and a heartbeat. Closing them tells it to leave.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from attrs import Factory, define, field, frozen

from ..protocol.commands import Command
from ..protocol.config.settings import StorageSettings
from ..protocol.decision import FIELDS, CandidateSet, Decision
from ..protocol.errors import Refusal
from ..protocol.framing import frame
from ..protocol.quota.accounts import Account, Balance
from ..protocol.quota.holds import Hold
from ..protocol.quota.tally import Alert, Stop
from ..protocol.records import AttemptKey, Charge
from ..protocol.request import Proposal
from ..protocol.sessions import SessionState
from . import serial
from .backends.location import Location
from .tables.policies import PolicyUpdate, PolicyVersion

UNASKED = 0
HEARTBEAT_SECONDS = 0.5
_NUMBER_BYTES = 8
_POSITIONS = {name: position for position, name in enumerate(FIELDS)}


def encode(number: int, message: object) -> bytes:
    """The number stands outside the msgpack, so that an unreadable message can be refused."""
    return frame(number.to_bytes(_NUMBER_BYTES) + serial.pack(message))


def number_of(body: bytearray) -> int:
    return int.from_bytes(body[:_NUMBER_BYTES])


def message_of(body: bytearray) -> Any:
    return serial.unpack(body[_NUMBER_BYTES:])


@frozen(weakref_slot=False)
class Admission:
    """A decision to store, with what it assumed. It has no hold if it is a refusal."""

    row: list[Any]  # the decision's canonical values
    candidate_set: CandidateSet
    hold: Hold | None
    policy_stamp: int
    session_revision: int
    lost_session: SessionState | None  # to store again, if the ledger no longer has it

    @classmethod
    def of(cls, proposal: Proposal, hold: Hold | None) -> "Admission":
        decision, findings = proposal.decision, proposal.findings
        return cls(
            row=decision.canonical_values(),
            candidate_set=decision.candidate_set,
            hold=hold,
            policy_stamp=proposal.policy.stamp,
            session_revision=findings.session.revision,
            lost_session=findings.session if findings.session_lost else None,
        )

    @property
    def key(self) -> AttemptKey:
        return AttemptKey(self.row[0], self.row[1])

    def column(self, name: str) -> Any:
        return self.row[_POSITIONS[name]]


class Rejection(Enum):
    STALE_POLICY = auto()
    SESSION_LOST = auto()  # the ledger went back to before it was opened
    SESSION_DELETED = auto()  # by retention
    CONFLICT = auto()  # this id is stored with another hash
    UNSTORABLE = auto()  # it makes the transaction fail


Verdict = Rejection | SessionState | Stop | None
"""None if the admission was stored. A `SessionState` is the session as it now is."""


@define(kw_only=True)
class Batch:
    """One transaction."""

    now: int = 0
    logged: bool = False  # there is a conversation log, so decisions are stored as pending
    commands: list[Command[Any]] = Factory(list)
    charges: list[Charge] = Factory(list)
    admissions: list[Admission] = Factory(list)
    number: int = 0
    oldest_unanswered: int = 0  # no batch before this one will be sent again

    def add_command(self, command: Command[Any]) -> None:
        """Raises at once if it holds a value that cannot be sent."""
        self.commands.append(serial.packed(command))


@frozen(kw_only=True)
class Receipt:
    answers: list[Any]  # for each command: its answer, or a Refusal
    verdicts: list[Verdict]  # for each admission
    alerts: list[Alert]
    balances: Mapping[Account, Balance]  # of the accounts that requests may be waiting for
    policy: PolicyUpdate | None  # since the last receipt


@frozen
class InDoubt(Refusal):
    """In place of a receipt, for a batch that may have been committed."""


@frozen(kw_only=True)
class Open:
    """The first frame. After a restart it also carries what the last worker knew."""

    location: Location
    settings: StorageSettings = field(repr=False)
    create: bool
    owner: str  # this governor, as its holds name it
    now: int
    policy: PolicyVersion
    in_flight: list[Admission]  # granted, and not yet charged
    withdrawn: list[AttemptKey]  # refused to their callers, though they may have been stored
    repeats: int  # how many unanswered batches follow, each of which may have been committed


@frozen(kw_only=True)
class Opened:
    policy: PolicyUpdate | None
    unconfirmed: list[Decision]  # the pending decisions that dead governors left
    made_directory: bool
    host_lock: str | None  # a file for the host to lock, which shows that it is alive


@frozen
class Read:
    query: str
    arguments: list[Any]
    options: dict[str, Any]


@frozen
class Log:
    level: int
    message: str
    request_id: str | None
