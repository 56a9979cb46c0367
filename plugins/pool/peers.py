"""The same problems in PyTorch, channels-last, eager and compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

from autotune import Peer
from autotune.plugins.pool.problems import AdaptiveAvgPool, AdaptiveMaxPool, AvgPool, MaxPool, Pool


def forward_peers(pool: Pool) -> dict[str, Peer]:
    return _eager_and_compiled(_forward(pool), lambda x: (_channels_first(x),))


def backward_peers(pool: Pool) -> dict[str, Peer]:
    def operands(grad: Any, indices: Any = None) -> tuple[Any, ...]:
        # PyTorch's backward ops take the input for its shape and layout, and indices as int64.
        tensors = [grad, grad.new_empty(pool.input.shape)]
        if indices is not None:
            tensors.append(indices.long())
        planes = map(_channels_first, tensors)
        if isinstance(pool, AdaptiveMaxPool) and len(pool.size) == 3:
            return tuple(plane.contiguous() for plane in planes)  # It misreads other layouts.
        return tuple(plane.unsqueeze(2) if len(pool.size) == 1 else plane for plane in planes)

    return _eager_and_compiled(_backward(pool), operands)


def _eager_and_compiled(
    function: Callable[..., object], operands: Callable[..., tuple[Any, ...]]
) -> dict[str, Peer]:
    import torch

    # Without fullgraph, a function that cannot be traced would be timed as eager under this name.
    compiled = torch.compile(
        function, mode="max-autotune-no-cudagraphs", dynamic=False, fullgraph=True
    )
    return {
        "PyTorch": lambda **inputs: partial(function, *operands(**inputs)),
        "torch.compile": lambda **inputs: partial(compiled, *operands(**inputs)),
    }


def _channels_first(tensor: Any) -> Any:
    return tensor.movedim(-1, 1)


def _forward(pool: Pool) -> Callable[..., object]:
    from torch.nn import functional

    def named(name: str, *args: object) -> Callable[..., object]:
        function = getattr(functional, f"{name}{len(pool.size)}d")
        return lambda x: function(x, *args)

    if isinstance(pool, MaxPool):
        window = pool.kernel_size, pool.stride, pool.padding, pool.dilation
        return named("max_pool", *window, pool.ceil_mode, pool.return_indices)
    if isinstance(pool, AvgPool):
        override = [pool.divisor_override] if pool.divisor_override else []
        options = pool.ceil_mode, pool.count_include_pad, *override
        return named("avg_pool", pool.kernel_size, pool.stride, pool.padding, *options)
    assert isinstance(pool, AdaptiveAvgPool)
    if pool.is_max:
        return named("adaptive_max_pool", pool.output_size, pool.writes_indices)
    return named("adaptive_avg_pool", pool.output_size)


def _backward(pool: Pool) -> Callable[..., object]:
    import torch

    rank = max(len(pool.size), 2)  # PyTorch runs 1-D pooling as 2-D with one row.

    def aten(name: str) -> Any:
        return getattr(torch.ops.aten, name.format(f"{rank}d"))

    def rows(sizes: tuple[int, ...], fill: int = 1) -> list[int]:
        return [fill, *sizes][-rank:]

    if isinstance(pool, MaxPool | AvgPool):
        window = rows(pool.kernel_size), rows(pool.stride), rows(pool.padding, 0)
    if isinstance(pool, MaxPool):
        op, dilation = aten("max_pool{}_with_indices_backward"), rows(pool.dilation)
        return lambda grad, x, indices: op(grad, x, *window, dilation, pool.ceil_mode, indices)
    if isinstance(pool, AvgPool):
        op = aten("avg_pool{}_backward")
        options = pool.ceil_mode, pool.count_include_pad, pool.divisor_override
        return lambda grad, x: op(grad, x, *window, *options)
    if pool.is_max:
        op = aten("adaptive_max_pool{}_backward")
        return lambda grad, x, indices: op(grad, x, indices)
    if pool.output.size == pool.batch * pool.channels:
        # PyTorch runs a global average as a mean, so this is the gradient that it computes.
        plane = pool.input.size // pool.output.size
        return lambda grad, x: torch.empty_like(x).copy_(grad / plane)
    op = aten("_adaptive_avg_pool{}_backward")
    return lambda grad, x: op(grad, x)
