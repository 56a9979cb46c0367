"""The same problems in PyTorch, eager and compiled. On a GPU, eager is cuBLAS."""

from collections.abc import Callable
from functools import partial
from typing import Any

from autotune import Peer
from autotune.plugins.matmul.problems import Matmul


def peers(problem: Matmul) -> dict[str, Peer]:
    import torch

    def compute(a: Any, b: Any, bias: Any = None, **tensors: Any) -> Any:
        if b.ndim == 2:  # This lets cuBLAS add the bias.
            y = torch.nn.functional.linear(a, b.T, bias)
        else:
            y = a @ b if bias is None else a @ b + bias
        return problem.finished_by_pytorch(y, tensors)

    compiled = torch.compile(compute, dynamic=False, fullgraph=True)
    return {
        "PyTorch": partial(_call, problem, compute),
        "torch.compile": partial(_call, problem, compiled),
    }


def _call(problem: Matmul, function: Callable[..., Any], **inputs: Any) -> Callable[[], object]:
    import torch

    setting: Any = torch.backends.cuda.matmul

    def call() -> object:
        before, setting.allow_tf32 = setting.allow_tf32, problem.dtype == "tf32"
        try:
            return function(**inputs)
        finally:
            setting.allow_tf32 = before

    return call
