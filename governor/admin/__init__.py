"""The admin service: one behind the Python API, the command line, HTTP and the wire."""

from .access import AUDIT, CAPABILITIES, MANAGE, READ, Principal
from .budgets import BudgetMethods
from .exports import Export
from .operations import Health, OperationMethods
from .policy import PolicyMethods
from .trials import TrialMethods

__all__ = ["AUDIT", "CAPABILITIES", "MANAGE", "READ", "Admin", "Export", "Health", "Principal"]


class Admin(PolicyMethods, BudgetMethods, TrialMethods, OperationMethods):
    """Policy, reports and upkeep.

    It acts as the process's user, with every capability. See `acting_as`.
    """
