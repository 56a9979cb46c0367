"""Compiles a user's kernel for a GPU that need not be there, to see what it takes of one."""

from autotune.backends.binaries import build
from autotune.backends.resources import Resources, plan_resources
from autotune.conformance.architecture import compiler_for, device_model
from autotune.contract import Config, Op, Rejected, UsageError
from autotune.dispatch import choose
from autotune.kernels.problem import KernelProblem


def kernel_resources(
    op: Op[KernelProblem], problem: KernelProblem, architecture: str, config: Config | None
) -> Resources:
    """Without a config, it is the one that a card of that architecture would borrow or start on."""
    device = device_model(architecture)
    compiler = compiler_for(device)
    try:
        plan = op.plan(problem, device, config or choose(op, problem, device).config)
    except Rejected as rejection:
        raise UsageError(f"{config or 'every config'} is rejected: {rejection}") from None
    resources = plan_resources(device, plan, [build(compiler, each) for each in plan.kernels])
    assert resources
    return resources
