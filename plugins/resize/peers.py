"""The same problems in PyTorch, channels-last, eager and compiled."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from autotune import Peer
from autotune.plugins.resize.problems import Resize
from autotune.plugins.resize.reference import taps_of


def peers(problem: Resize) -> dict[str, Peer]:
    if problem.mode == "lanczos":
        return {} if problem.is_backward else _composed(problem)
    function = _backward(problem) if problem.is_backward else _forward(problem)

    def peer(call: Callable[[Any], object]) -> Peer:
        return lambda **inputs: partial(call, inputs[problem.names[0]].movedim(-1, 1))

    return {"PyTorch": peer(function), "torch.compile": peer(_compiled(function))}


def _compiled(function: Callable[..., object]) -> Callable[..., object]:
    import torch

    return torch.compile(function, mode="max-autotune-no-cudagraphs", dynamic=False, fullgraph=True)


def _composed(problem: Resize) -> dict[str, Peer]:
    """PyTorch has Lanczos only on the CPU, so this gathers and weighs the taps of each axis."""
    import torch

    def resample(x: Any, tables: list[tuple[Any, Any]]) -> Any:
        y = x.to(tables[0][1].dtype)
        for dimension, (taps, weights) in enumerate(tables, start=1):
            spread = weights.view(*weights.shape, *[1] * (x.dim() - dimension - 1))
            y = sum(y.index_select(dimension, t) * w for t, w in zip(taps, spread, strict=True))
        return y.to(x.dtype).movedim(-1, 1)

    def peer(call: Callable[..., object]) -> Peer:
        def prepare(x: Any) -> Callable[[], object]:
            real = torch.promote_types(x.dtype, torch.float32)
            tables = [
                (
                    torch.tensor(taps.T.copy(), device=x.device),
                    x.new_tensor(weights.T.copy(), dtype=real),
                )
                for taps, weights in (taps_of(problem, axis) for axis in problem.axes)
            ]
            return partial(call, x, tables)

        return prepare

    return {"PyTorch": peer(resample), "torch.compile": peer(_compiled(resample))}


def _forward(problem: Resize) -> Callable[[Any], object]:
    from torch.nn.functional import interpolate

    factors, mode, antialias = problem.scale_factor or None, problem.mode, problem.antialias
    size, corners = None if factors else problem.output_size, problem.align_corners or None
    return lambda x: interpolate(x, size, factors, mode, corners, antialias=antialias)


def _backward(problem: Resize) -> Callable[[Any], object]:
    options = problem.scale_factor, problem.mode, problem.align_corners, problem.antialias
    return lambda grad: pytorch_gradient(grad, problem.size, *options)


def pytorch_gradient(
    grad: Any,
    size: Sequence[int],
    factors: Sequence[float],
    mode: str,
    corners: bool,
    antialias: bool,
) -> Any:
    """The operator that autograd calls for `interpolate`, on a channels-first gradient."""
    import torch

    name = f"upsample_{mode.replace('-', '_')}{len(size)}d"
    if antialias or mode == "nearest-exact":
        name = f"_{name}_aa" if antialias else f"_{name}"
    options = factors if mode.startswith("nearest") else (corners, *factors)
    operator = getattr(torch.ops.aten, f"{name}_backward")
    return operator(grad, grad.shape[2:], (*grad.shape[:2], *size), *options)
