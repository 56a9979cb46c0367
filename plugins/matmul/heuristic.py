"""The configs for problems that have not been tuned."""

import contextlib
from collections.abc import Callable, Iterable

from autotune import AutotuneError, Config, Device, Op
from autotune.plugins.matmul.problems import Matmul

Likely = Callable[[Matmul, Device], Iterable[Config]]


def ranked(
    op: Op[Matmul], sources: Iterable[Likely], problem: Matmul, device: Device
) -> list[Config]:
    """The likely configs that are accepted, by their algorithms' estimates."""
    estimates = {}
    for config in (config for likely in sources for config in likely(problem, device)):
        estimate = op.algorithms[config.algorithm].estimate
        assert estimate
        with contextlib.suppress(AutotuneError):
            estimates[config] = estimate(problem, device, op.plan(problem, device, config))
    return sorted(estimates, key=estimates.__getitem__)
