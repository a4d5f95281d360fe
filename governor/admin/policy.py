"""Reading and changing policy."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from ..protocol.commands import AuditEntry, ChangePolicy, RotateKey
from ..protocol.config import edits
from ..protocol.config.fingerprint import fingerprint
from ..protocol.errors import Code, GovernorError
from ..protocol.quota.accounts import Balance
from ..protocol.quota.limits import Limits
from ..protocol.quota.prices import NANOS
from ..storage.reports import statistics
from ..storage.reports.listings import Page
from .access import MANAGE, READ, Service, needs
from .config_file import load_config
from .windows import PAGE_ROWS, check_ids, check_limit


class PolicyMethods(Service):
    @needs(READ)
    async def revision(self) -> int:
        """The policy's revision."""
        return (await self._policy()).revision

    @needs(READ)
    async def models(self) -> dict[str, Any]:
        """Every model of the policy and the catalogue, with the revision."""
        policy, catalogue = await self._policy(), self._system.catalogue.current
        rows = [
            {
                "route": route,
                "active": catalogue.is_active(route),
                **edits.document(policy.models.get(route, model)),
            }
            for route, model in sorted(catalogue.merge(policy.models).items())
        ]
        return {"revision": policy.revision, "rows": rows}

    @needs(READ)
    async def users(
        self, *, user: str | None = None, cursor: str | None = None, limit: int = PAGE_ROWS
    ) -> Page:
        """Users with a policy or with spending this month, by id."""
        check_limit(limit)
        check_ids(user=user, cursor=cursor)
        await self._audit_read("users")
        policy = await self._policy()
        day = policy.day(self._system.clock.now())
        rows = await self._read(statistics.users_page, day[:7], user, cursor or "", limit + 1)
        for row in rows:
            monthly = Limits.of(policy, row["user_id"], (), day).budgets[0].nanos
            balance = Balance(row.pop("spent_nanos"), granted=row.pop("granted_nanos"))
            row |= {
                "policy": edits.document(policy.user(row["user_id"])),
                "limit_credits": balance.allowance(monthly) / NANOS,
                "spent_credits": balance.spent / NANOS,
                "revision": policy.revision,
            }
        return Page(rows[:limit], rows[limit - 1]["user_id"] if len(rows) > limit else None)

    @needs(READ)
    async def routing(self) -> dict[str, Any]:
        """The sections that hold for every model and user, with the revision."""
        policy = await self._policy()
        return {"revision": policy.revision, **edits.document(policy.rules)}

    @needs(READ)
    async def export_policy(self) -> dict[str, Any]:
        """The whole policy, as a config that imports to the same."""
        return edits.export(await self._policy())

    @needs(MANAGE)
    async def update_model(
        self, /, route: str, *, expected_revision: int | None = None, **patch: Any
    ) -> int:
        """Change or add a model. The keys are the config file's. Returns the revision."""
        entry = self._entry("update_model", route)
        edit = edits.model(route, patch, self._system.catalogue.current)
        return await self._change(edit, expected_revision, entry)

    @needs(MANAGE)
    async def update_user(
        self, /, user_id: str, *, expected_revision: int | None = None, **patch: Any
    ) -> int:
        """Change or create a user's policy. Returns the revision."""
        entry = self._entry("update_user", user_id)
        return await self._change(edits.user(user_id, patch), expected_revision, entry)

    @needs(MANAGE)
    async def remove_model(self, route: str, *, expected_revision: int | None = None) -> int:
        """Take a model out of the policy. Its records stay. Returns the revision."""
        check_ids(route=route)
        entry = self._entry("remove_model", route)
        return await self._change(edits.removal("models", route), expected_revision, entry)

    @needs(MANAGE)
    async def remove_user(self, user_id: str, *, expected_revision: int | None = None) -> int:
        """Put a user back on the defaults. Returns the revision."""
        check_ids(user_id=user_id)
        entry = self._entry("remove_user", user_id)
        return await self._change(edits.removal("users", user_id), expected_revision, entry)

    @needs(MANAGE)
    async def update_routing(
        self, /, *, expected_revision: int | None = None, **sections: Any
    ) -> int:
        """Change any section but `models` and `users`. Returns the revision."""
        return await self._change(
            edits.rules(sections), expected_revision, self._entry("update_routing")
        )

    @needs(READ)
    async def diff_policy(self, config: str | PathLike[str] | Mapping[str, Any]) -> dict[str, Any]:
        """What importing this config would change."""
        policy = await self._policy()
        changes = edits.differences(policy, edits.replace(load_config(config).policy)(policy))
        return {
            "revision": policy.revision,
            "changes": [row for c in changes for row in c.by_key()],
        }

    @needs(MANAGE)
    async def import_policy(
        self,
        config: str | PathLike[str] | Mapping[str, Any],
        *,
        expected_revision: int | None = None,
    ) -> int:
        """Replace the whole policy with a config's. Returns the revision."""
        loaded = load_config(config)
        edit, entry = edits.replace(loaded.policy), self._entry("import", loaded.source)
        return await self._change(edit, expected_revision, entry, fingerprint(loaded.policy))

    @needs(MANAGE)
    async def rotate_classifier_key(self) -> int:
        """Replace the HMAC key of the classifier's cache, which empties it."""
        entry = self._entry("rotate_classifier_key")
        return await self._system.commit(RotateKey(entry))

    async def _change(
        self, edit: edits.Edit, expected: int | None, entry: AuditEntry, imported: str | None = None
    ) -> int:
        """`imported` is the fingerprint of the config that the edit comes from."""
        async with self._system.editing_policy:
            while True:  # until no other process has come between the read and the commit
                policy = await self._policy()
                if expected not in (None, policy.revision):
                    raise GovernorError(
                        Code.REVISION_CONFLICT,
                        f"the policy is at revision {policy.revision}, not {expected}; "
                        "read it again and repeat the change",
                    )
                changes = list(edits.differences(policy, edit(policy)))
                command = ChangePolicy(entry, policy.stamp, changes, fingerprint=imported)
                if (revision := await self._system.commit(command)) is not None:
                    return revision
