"""The admin service, for a synchronous program."""

from .. import admin
from ..admin import Principal
from .wrapper import Wrapper, blocking


class Admin(Wrapper[admin.Admin]):
    """As `llm_governor.Admin`. Get one from `Governor.admin`."""

    @property
    def principal(self) -> Principal:
        """Whose name goes in the audit log, and what they may do."""
        return self._wrapped.get().principal

    @property
    def config_notice(self) -> str | None:
        """What to do, if the config differed from the ledger's policy at opening."""
        return self._wrapped.get().config_notice

    def acting_as(self, principal: Principal) -> "Admin":
        """The same service, with that principal's name in the audit log and no more rights."""

        def narrow() -> admin.Admin:
            return self._wrapped.get().acting_as(principal)

        return Admin(self._thread, narrow(), narrow)

    adjustments = blocking(admin.Admin.adjustments)
    audit_log = blocking(admin.Admin.audit_log)
    backup = blocking(admin.Admin.backup)
    bind = blocking(admin.Admin.bind)
    budgets = blocking(admin.Admin.budgets)
    call = blocking(admin.Admin.call)
    decisions = blocking(admin.Admin.decisions)
    diff_policy = blocking(admin.Admin.diff_policy)
    explain = blocking(admin.Admin.explain)
    export = blocking(admin.Admin.export)
    export_policy = blocking(admin.Admin.export_policy)
    forget_user = blocking(admin.Admin.forget_user)
    health = blocking(admin.Admin.health)
    import_policy = blocking(admin.Admin.import_policy)
    models = blocking(admin.Admin.models)
    prune = blocking(admin.Admin.prune)
    refund = blocking(admin.Admin.refund)
    remove_model = blocking(admin.Admin.remove_model)
    remove_user = blocking(admin.Admin.remove_user)
    revision = blocking(admin.Admin.revision)
    revoke_session = blocking(admin.Admin.revoke_session)
    revoke_user = blocking(admin.Admin.revoke_user)
    rotate_classifier_key = blocking(admin.Admin.rotate_classifier_key)
    route = blocking(admin.Admin.route)
    routing = blocking(admin.Admin.routing)
    stats = blocking(admin.Admin.stats)
    top_up = blocking(admin.Admin.top_up)
    update_model = blocking(admin.Admin.update_model)
    update_routing = blocking(admin.Admin.update_routing)
    update_user = blocking(admin.Admin.update_user)
    usage = blocking(admin.Admin.usage)
    users = blocking(admin.Admin.users)
    verify = blocking(admin.Admin.verify)
    whatif = blocking(admin.Admin.whatif)
