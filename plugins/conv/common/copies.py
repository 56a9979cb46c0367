"""Launches that copy a plan's operands into its workspace, in the form that its kernels need."""

from collections.abc import Mapping
from typing import NamedTuple

from autotune import Launch, Plan, Tensor
from autotune.plugins.common.cost import CostedPlan


class Copies(NamedTuple):
    launches: list[Launch]
    workspace: dict[str, Tensor]
    names: Mapping[str, str]
    """The name of each operand's copy."""

    def before(self, plan: Plan) -> Plan:
        """These launches, and then the plan's, which read the copies in place of the operands."""
        if not self.launches:
            return plan
        launches = [*self.launches, *(launch.renamed(self.names) for launch in plan.launches)]
        whole = Plan(launches, {**self.workspace, **plan.workspace})
        return CostedPlan.of(whole, plan.main) if isinstance(plan, CostedPlan) else whole
