"""`explain`: what the back end does with each layer of a model."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import torch
from torch.fx import GraphModule

from autotune.contract import Config


@dataclass(frozen=True)
class Row:
    """What became of one layer. It has no config if it stays with PyTorch."""

    name: str
    op: str
    reason: str
    fused: tuple[str, ...] = ()
    config: Config | None = None
    origin: str = "pytorch"


class Explanation(list[Row]):
    """The rows, which print as a table."""

    def __str__(self) -> str:
        lines = [("layer", "op", "fused", "origin", "config, or why it stays with PyTorch")] + [
            (row.name, row.op, ", ".join(row.fused), row.origin, str(row.config or row.reason))
            for row in self
        ]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    __repr__ = __str__


def explain(model: Callable[..., Any], /, *inputs: Any, **kwargs: Any) -> Explanation:
    """A row for each layer of `torch.compile(model, backend="autotune")` on these inputs.

    The model runs once, on PyTorch's kernels. If it is in eval mode, gradients are off.
    """
    from autotune.torch.compile.inductor import rewrite_only

    if not callable(model):
        raise TypeError(f"model must be a module or a function, not {type(model).__name__}")
    model, rows = getattr(model, "_orig_mod", model), Explanation()

    def collect(module: GraphModule, examples: Sequence[Any]) -> Any:
        rewrite_only(module, examples, rows)
        return module.forward

    # Dynamo compiles one piece of code only a few times, so each call brings new code.
    call = FunctionType(_call.__code__.replace(), globals())
    with nullcontext() if getattr(model, "training", True) else torch.no_grad():
        torch.compile(call, backend=collect, dynamic=False)(model, inputs, kwargs)
    return rows


def _call(model: Callable[..., Any], inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return model(*inputs, **kwargs)
