"""The admin service."""

from typing import Any

from attrs import frozen

from ..protocol import edits
from ..protocol.decision import Decision
from ..protocol.errors import GovernorError
from ..protocol.messages import ChangePolicy, Flush
from ..protocol.policy import Policy
from ..protocol.records import AttemptState
from ..runtime import Runtime
from ..storage import queries
from ..storage.sql import Db


@frozen
class Health:
    ok: bool
    problems: tuple[str, ...]
    """What makes the governor refuse calls now."""
    warnings: tuple[str, ...]
    config_revision: int
    attempts_in_flight: int
    unstored_charges: int
    restarts: dict[str, int]
    open_routes: tuple[str, ...]


@frozen
class Step:
    """One decision of a request. A refusal has no state, and an attempt in flight no usage."""

    decision: Decision
    state: AttemptState | None
    usage: dict[str, Any] | None


class Admin:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._system = runtime.system

    async def update_model(
        self, route: str, *, expected_revision: int | None = None, **patch: Any
    ) -> int:
        """Change or add a model. The keys are the config file's. Returns the policy's revision."""
        return await self._change(
            edits.model(route, patch), expected_revision, "update_model", route
        )

    async def update_user(
        self, user_id: str, *, expected_revision: int | None = None, **patch: Any
    ) -> int:
        """Change or create a user's policy. Returns the policy's revision."""
        edit = edits.user(user_id, patch)
        return await self._change(edit, expected_revision, "update_user", str(user_id))

    async def _change(
        self, edit: edits.Edit, expected: int | None, action: str, target: str
    ) -> int:
        policy: Policy = await self._runtime.command(
            lambda reply: ChangePolicy(reply, edit, expected, action, target)
        )
        return policy.revision

    async def explain(self, request_id: str) -> list[Step]:
        """A request's decisions in order, each with its usage row. Empty for an unknown id."""

        def read(db: Db) -> list[Step]:
            usage = {row["fallback_index"]: row for row in queries.usage_of(db, request_id)}
            steps = []
            for decision in queries.decisions_of(db, request_id):
                row = usage.get(decision.fallback_index)
                running: AttemptState | None = "dispatch_started" if decision.route_id else None
                steps.append(Step(decision, row["state"] if row else running, row))
            return steps

        return await self._runtime.read(read)

    async def health(self) -> Health:
        """Test that the ledger takes a write, and say what is wrong, if anything is."""
        runtime, system = self._runtime, self._system
        problems = []
        try:
            await runtime.command(Flush)
        except GovernorError as error:
            problems.append(error.message)
        problems += [refusal.message for refusal in runtime.supervisor.down.values()]
        warnings = []
        if system.ledger.config_changed:
            warnings.append("the config differs from the stored policy, which stays in force")
        return Health(
            ok=not problems,
            problems=tuple(dict.fromkeys(problems)),
            warnings=tuple(warnings),
            config_revision=system.ledger.policy.revision,
            attempts_in_flight=len(runtime.attempts),
            unstored_charges=len(system.desk.kept),
            restarts=runtime.supervisor.restarts,
            open_routes=tuple(
                name for name, c in system.circuits.troubled.items() if c.open_until is not None
            ),
        )
