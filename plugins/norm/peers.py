"""The same problems in PyTorch, channels-last, eager and compiled.

On a GPU, eager PyTorch's batch norm calls cuDNN, except in the cases that it keeps for its own
kernels, such as bfloat16. A backward peer is what autograd runs for the forward one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from autotune import Peer
from autotune.plugins.norm.problems import Backward, Forward, GroupNorm, Norm

Function = Callable[..., Any]


def forward_peers(norm: Forward) -> dict[str, Peer]:
    def peer(function: Function, num_batches_tracked: Any = None, **inputs: Any) -> Function:
        return partial(function, **_channels_first(inputs))

    return {name: partial(peer, function) for name, function in _functions(norm).items()}


def backward_peers(norm: Backward) -> dict[str, Peer]:
    return {name: partial(_backward, norm, function) for name, function in _functions(norm).items()}


def _functions(norm: Norm) -> dict[str, Function]:
    import torch
    from torch.nn import functional

    activation = getattr(functional, norm.activation) if norm.activation else None
    training, has_two_uses = norm.training, isinstance(norm, Backward) and norm.second_grad

    def layer(
        x: Any,
        running_mean: Any = None,
        running_var: Any = None,
        weight: Any = None,
        bias: Any = None,
        residual: Any = None,
    ) -> Any:
        if not isinstance(norm, GroupNorm):
            y = functional.batch_norm(x, running_mean, running_var, weight, bias, training)
        elif norm.group_width == 1:
            y = functional.instance_norm(x, weight=weight, bias=bias)
        else:
            # PyTorch's needs a weight beside a bias, and on a GPU both in the dtype of x.
            weight = torch.ones_like(bias) if weight is None and bias is not None else weight
            weight, bias = (each if each is None else each.to(x.dtype) for each in (weight, bias))
            y = functional.group_norm(x, norm.groups, weight, bias)
        if residual is not None:
            y += residual
        y = activation(y) if activation else y
        # With a second output, the compiler may fuse the sum of the two gradients.
        return (y, y.clone()) if has_two_uses else y

    compiled = torch.compile(
        layer, mode="max-autotune-no-cudagraphs", dynamic=False, fullgraph=True
    )
    return {"PyTorch": layer, "torch.compile": compiled}


def _backward(
    norm: Backward, function: Function, mean: Any, invstd: Any, **inputs: Any
) -> Function:
    import torch

    if norm.mask:
        inputs["residual"] = _residual_for(norm, inputs.pop("mask"), mean, invstd, **inputs)
    elif norm.grad_residual and not norm.residual:
        inputs["residual"] = torch.zeros_like(inputs["x"])
    leaves = {name: x.detach() for name, x in _channels_first(inputs).items()}
    grads = [leaves.pop(name) for name in ("grad", "second_grad") if name in leaves]
    wanted = [
        x.requires_grad_() for name, x in leaves.items() if name != "residual" or norm.grad_residual
    ]
    if not norm.training:
        dtype = getattr(torch, norm.parameter.dtype)
        leaves |= {"running_mean": mean.to(dtype), "running_var": (invstd**-2 - 1e-5).to(dtype)}
    with torch.enable_grad():
        outputs = function(**leaves)
    # A backward is compiled at its first call, and overwrites nothing if that keeps the graph.
    return partial(torch.autograd.grad, outputs, wanted, grads, retain_graph=True)


def _residual_for(norm: Backward, mask: Any, mean: Any, invstd: Any, **inputs: Any) -> Any:
    """A residual with which the activation passes just the elements that the mask does."""
    import torch

    x = inputs["x"]
    bits = mask[..., None] >> torch.arange(norm.vector, device=x.device, dtype=torch.uint8) & 1
    shape = norm.samples, *[1] * len(norm.size), norm.channels
    mean, invstd = (
        each.repeat_interleave(norm.group_width, -1).view(shape) for each in (mean, invstd)
    )
    z = (x - mean) * invstd * inputs.get("weight", 1) + inputs.get("bias", 0)
    return (torch.where(bits.view(x.shape) == 1, 3, -3) - z).to(x.dtype)


def _channels_first(tensors: dict[str, Any]) -> dict[str, Any]:
    return {name: x.movedim(-1, 1) if x.ndim > 1 else x for name, x in tensors.items()}
