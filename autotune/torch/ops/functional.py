"""Stand-ins for `torch.nn.functional`, which gets the tensors that the kernels do not take."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from autotune.torch.ops import conv, pool
from autotune.torch.ops.tensors import (
    autocast_dtype,
    is_supported,
    laid_out_like,
    with_gradient_in_its_layout,
)

Size = int | Sequence[int]
OutputSize = int | Sequence[int | None] | None

_builtin: Any = torch.nn.functional  # its stubs refuse arguments that it takes


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """As `torch.nn.functional.conv2d`."""
    if not is_supported(input, weight, bias) or weight.dim() != 4:
        return cast(Tensor, _builtin.conv2d(input, weight, bias, stride, padding, dilation, groups))
    x, stride, dilation = _batched(input), _pair("stride", stride), _pair("dilation", dilation)
    padding, (below, right) = _conv_padding(padding, weight, stride, dilation)
    if below or right:
        x = _builtin.pad(x, (0, right, 0, below))
    bias = None if bias is None else bias.to(autocast_dtype(bias))
    operands = _operand(x), _operand(with_gradient_in_its_layout(weight)), bias
    y = conv.forward(*operands, stride, padding, dilation, groups)
    return _result(y, input, weight)


def max_pool2d(
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As `torch.nn.functional.max_pool2d`."""
    window = *_window(kernel_size, stride, padding), _pair("dilation", dilation), ceil_mode
    if not is_supported(input):
        return _builtin.max_pool2d(input, *window, return_indices)
    return _max_pool(pool.max_pool, input, return_indices, *window)


def avg_pool2d(
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """As `torch.nn.functional.avg_pool2d`."""
    window = *_window(kernel_size, stride, padding), ceil_mode, count_include_pad, divisor_override
    if not is_supported(input):
        return cast(Tensor, _builtin.avg_pool2d(input, *window))
    return _result(pool.avg_pool(_batched(input), *window), input)


def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """As `torch.nn.functional.adaptive_max_pool2d`."""
    if not is_supported(input) or 0 in (size := _output_size(output_size, input)):
        return _builtin.adaptive_max_pool2d(input, output_size, return_indices)
    return _max_pool(pool.adaptive_max_pool, input, return_indices, size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """As `torch.nn.functional.adaptive_avg_pool2d`."""
    if not is_supported(input) or 0 in (size := _output_size(output_size, input)):
        return cast(Tensor, _builtin.adaptive_avg_pool2d(input, output_size))
    return _result(pool.adaptive_avg_pool(_batched(input), size), input)


def _pair(name: str, size: Any) -> list[int]:
    sizes = list(size) if isinstance(size, (tuple, list)) else [size]
    if len(sizes) not in (1, 2):
        raise ValueError(f"{name} must be an int or a pair of ints, not {size!r}")
    for part in sizes:
        if isinstance(part, int):  # or a symbolic size, which torch.compile cannot ask more of
            continue
        if not hasattr(part, "__index__") or getattr(part, "ndim", 0) != 0:
            raise TypeError(f"{name} must be an int or a pair of ints, not {size!r}")
    return [sizes[0], sizes[-1]]


def _conv_padding(
    padding: Size | str, weight: Tensor, stride: Size, dilation: Size
) -> tuple[list[int], list[int]]:
    """The padding on both sides of each axis, and any more that its end needs."""
    if not isinstance(padding, str):
        return _pair("padding", padding), [0, 0]
    if padding == "valid":
        return [0, 0], [0, 0]
    if padding != "same":
        raise ValueError(f"padding must be 'same', 'valid' or a size, not {padding!r}")
    if _pair("stride", stride) != [1, 1]:
        raise ValueError(f"padding='same' needs a stride of 1, not {stride}")
    steps = _pair("dilation", dilation)
    totals = [steps[axis] * (weight.shape[2 + axis] - 1) for axis in (0, 1)]
    return [total // 2 for total in totals], [total % 2 for total in totals]


def _window(kernel: Size, stride: Size | None, padding: Size) -> tuple[list[int], ...]:
    if stride is None or (isinstance(stride, (tuple, list)) and not stride):
        stride = kernel
    return _pair("kernel_size", kernel), _pair("stride", stride), _pair("padding", padding)


def _output_size(size: OutputSize, x: Tensor) -> list[int]:
    """None keeps an axis's size."""
    wanted = size if isinstance(size, (tuple, list)) else (size, size)
    if len(wanted) == 2:
        wanted = [x.shape[axis] if wanted[axis] is None else wanted[axis] for axis in (-2, -1)]
    return _pair("output_size", wanted)


def _max_pool(op: Any, x: Tensor, return_indices: bool, *window: Any) -> Any:
    with_indices = return_indices or (torch.is_grad_enabled() and x.requires_grad)
    y, indices = op(_batched(x), with_indices, *window)
    return (_result(y, x), _result(indices.long(), x)) if return_indices else _result(y, x)


def _batched(x: Tensor) -> Tensor:
    return with_gradient_in_its_layout(x if x.dim() == 4 else x.unsqueeze(0))


def _operand(x: Tensor) -> Tensor:
    """Converted here, where autograd saves the copy and a compiler can fuse it."""
    return x.to(autocast_dtype(x)).contiguous(memory_format=torch.channels_last)


def _result(y: Tensor, x: Tensor, *others: Tensor) -> Tensor:
    y = laid_out_like(y, x, *others)
    return y if x.dim() == 4 else y.squeeze(0)
