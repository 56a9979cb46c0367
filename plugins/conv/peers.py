"""The same problems in both of PyTorch's layouts. On a GPU, that is cuDNN in benchmark mode."""

from collections.abc import Callable
from functools import partial
from typing import Any

from autotune import Peer
from autotune.plugins.conv.problems import Conv, DataGradient, Forward


def peers(conv: Conv) -> dict[str, Peer]:
    return {
        "PyTorch NHWC": partial(_call, conv, _channels_last),
        "PyTorch NCHW": partial(_call, conv, _channels_first),
    }


def _channels_last(tensor: Any) -> Any:
    return tensor.movedim(-1, 1)


def _channels_first(tensor: Any) -> Any:
    import torch

    # `contiguous` would keep channels-last strides on axes of one, which PyTorch then goes by.
    return tensor.movedim(-1, 1).clone(memory_format=torch.contiguous_format)


def _call(conv: Conv, arranged: Callable[[Any], Any], **inputs: Any) -> Callable[[], object]:
    import torch
    from torch.nn import functional

    tensors = {name: x if name == "bias" else arranged(x) for name, x in inputs.items()}
    # A gradient takes the operand that it is the gradient of, for its shape and layout.
    for name, tensor in (("x", conv.input), ("weight", conv.weight)):
        if name not in tensors:
            tensors[name] = arranged(inputs["grad"].new_empty(tensor.shape))
    x, weight = tensors["x"], tensors["weight"]
    if any(conv.end_padding):
        x = functional.pad(x, [size for more in conv.end_padding[::-1] for size in (0, more)])
    window = conv.stride, conv.padding, conv.dilation, False, [0] * len(conv.size), conv.groups

    def compute() -> object:
        if not isinstance(conv, Forward):
            wanted = [isinstance(conv, DataGradient), not isinstance(conv, DataGradient), False]
            backward = torch.ops.aten.convolution_backward
            return backward(tensors["grad"], x, weight, None, *window, wanted)
        y = torch.convolution(x, weight, tensors.get("bias"), *window)
        if conv.residual:
            y += tensors["residual"]
        return getattr(functional, conv.activation)(y) if conv.activation else y

    def call() -> object:
        allow_tf32 = conv.dtype == "tf32"
        # A limit of zero has cuDNN try all of its algorithms.
        with torch.backends.cudnn.flags(True, True, benchmark_limit=0, allow_tf32=allow_tf32):
            return compute()

    return call
