"""The same problems in PyTorch, eager and compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

from autotune import Peer
from autotune.plugins.reduce.problems import Max, Reduction, Sum, TopK


def peers(problem: Reduction) -> dict[str, Peer]:
    import torch

    function = _function(problem)
    compiled = torch.compile(
        function, mode="max-autotune-no-cudagraphs", dynamic=False, fullgraph=True
    )
    return {
        "PyTorch": lambda x: partial(function, x),
        "torch.compile": lambda x: partial(compiled, x),
    }


def _function(problem: Reduction) -> Callable[[Any], object]:
    axis = problem.axis
    if isinstance(problem, TopK):
        k, largest = problem.k, problem.largest
        return lambda x: x.topk(k, axis, largest)
    if isinstance(problem, Sum):
        return lambda x: x.sum(axis)
    if isinstance(problem, Max):
        return (lambda x: x.max(axis)) if problem.writes_indices else (lambda x: x.amax(axis))
    return (lambda x: x.min(axis)) if problem.writes_indices else (lambda x: x.amin(axis))
