"""The admin service."""

import shlex
from datetime import datetime
from typing import Any

from attrs import frozen

from ..config_file import ConfigSource, load_config
from ..protocol import edits
from ..protocol.config import Config
from ..protocol.errors import GovernorError
from ..protocol.host import Identity
from ..protocol.messages import Bind, ChangePolicy, Flush, Revoke, RotateKey
from ..protocol.policy import Policy
from ..protocol.records import Act, OpenedSession
from ..runtime import Runtime
from ..session import check_id
from ..storage import audit, policies, queries
from ..storage.queries import Step
from ..storage.verify import Verification, verify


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


class Admin:
    def __init__(self, runtime: Runtime, config: Config) -> None:
        self._runtime = runtime
        self._system = runtime.system
        self.config_notice = None
        if self._system.ledger.last_imported != edits.fingerprint(config.policy):
            self.config_notice = (
                f"{config.source} differs from the policy in the ledger, which stays in force; to "
                f"apply it, call admin.import_policy() or run: governor import --config "
                f"{shlex.quote(config.source)}"
            )

    def _act(self, action: str, target: object = "") -> Act:
        return Act(audit.process_owner(), action, str(target))

    async def update_model(
        self, route: str, *, expected_revision: int | None = None, **patch: Any
    ) -> int:
        """Change or add a model. The keys are the config file's. Returns the policy's revision."""
        act = self._act("update_model", route)
        return await self._change(edits.model(route, patch), expected_revision, act)

    async def update_user(
        self, user_id: str, *, expected_revision: int | None = None, **patch: Any
    ) -> int:
        """Change or create a user's policy."""
        act = self._act("update_user", user_id)
        return await self._change(edits.user(user_id, patch), expected_revision, act)

    async def update_routing(self, *, expected_revision: int | None = None, **sections: Any) -> int:
        """Change `routing`, `auto`, `fallback`, `breaker` or `credits`."""
        act = self._act("update_routing")
        return await self._change(edits.rules(sections), expected_revision, act)

    async def import_policy(
        self, config: ConfigSource, *, expected_revision: int | None = None
    ) -> int:
        """Replace the whole policy with a config's."""
        loaded = load_config(config)
        edit, act = edits.replace(loaded.policy), self._act("import", loaded.source)
        return await self._change(edit, expected_revision, act, edits.fingerprint(loaded.policy))

    async def export_policy(self) -> dict[str, Any]:
        return edits.export(await self._policy())

    async def revision(self) -> int:
        return (await self._policy()).revision

    async def _policy(self) -> Policy:
        known = self._system.ledger.policy
        return await self._runtime.read(lambda db: policies.refresh(db, known))

    async def _change(
        self, edit: edits.Edit, expected: int | None, act: Act, imported: str | None = None
    ) -> int:
        policy: Policy = await self._runtime.command(
            lambda reply: ChangePolicy(reply, edit, expected, act, imported)
        )
        return policy.revision

    async def rotate_classifier_key(self) -> int:
        """Replace the HMAC key of the classifier's cache, which empties it."""
        act = self._act("rotate_classifier_key")
        policy: Policy = await self._runtime.command(lambda reply: RotateKey(reply, act))
        return policy.revision

    async def bind(
        self, session_id: str, user_id: str, *, expires_at: datetime | None = None
    ) -> None:
        """Bind a session ahead of its use, renew its binding, or take back its revocation."""
        check_id("session", session_id)
        check_id("user", user_id)
        identity, act = Identity(user_id, expires_at=expires_at), self._act("bind", session_id)
        _: OpenedSession = await self._runtime.command(
            lambda reply: Bind(reply, session_id, identity, act=act)
        )

    async def revoke_session(self, session_id: str) -> int:
        """End the binding of a session and its descendants. Returns how many it ended."""
        check_id("session", session_id)
        act = self._act("revoke_session", session_id)
        return await self._runtime.command(lambda reply: Revoke(reply, act, of_user=False))

    async def revoke_user(self, user_id: str) -> int:
        """End the bindings of all the sessions that a user has now."""
        check_id("user", user_id)
        act = self._act("revoke_user", user_id)
        return await self._runtime.command(lambda reply: Revoke(reply, act, of_user=True))

    async def explain(self, request_id: str) -> list[Step]:
        """A request's decisions in order, its classifier's included. Empty for an unknown id."""
        return await self._runtime.read(lambda db: queries.explain(db, request_id))

    async def verify(self) -> Verification:
        """Recompute the totals, charges and hashes from the rows, and report any difference."""
        return await self._runtime.read(verify)

    async def health(self) -> Health:
        """Test that the ledger takes a write, and say what is wrong, if anything is."""
        runtime, system = self._runtime, self._system
        problems, warnings = [], []
        try:
            await runtime.command(Flush)
            imported = await runtime.read(policies.last_imported)
            if self.config_notice and imported == system.ledger.last_imported:
                warnings.append(self.config_notice)
            if pending := await runtime.read(queries.count_left_pending):
                warnings.append(
                    f"{pending} decisions are not in their conversation's log; "
                    "the next start tries them again"
                )
        except GovernorError as error:
            problems.append(error.message)
        problems += [refusal.message for refusal in runtime.supervisor.down.values()]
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
