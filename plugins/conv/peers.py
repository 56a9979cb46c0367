"""The same problems in both of PyTorch's layouts. On a GPU, that is cuDNN in benchmark mode."""

from collections.abc import Callable
from functools import partial
from typing import Any

from autotune import Peer
from autotune.plugins.common.epilogue import Epilogue, pytorch_activation
from autotune.plugins.conv.problems import Conv, DataGradient, WithPrologue
from autotune.plugins.conv.transposed import Transposed


def peers(conv: Conv | Transposed) -> dict[str, Peer]:
    found: dict[str, Peer] = {
        "PyTorch NHWC": partial(_call, conv, _channels_last),
        "PyTorch NCHW": partial(_call, conv, _channels_first),
    }
    has_steps = isinstance(conv, Epilogue) and (conv.batch_norm or conv.residual or conv.activation)
    if has_steps or isinstance(conv, WithPrologue):
        # Inductor makes one pass for all the steps on each side of cuDNN's kernel.
        found["torch.compile"] = partial(_call, conv, _channels_last, compiles=True)
    return found


def _channels_last(tensor: Any) -> Any:
    return tensor.movedim(-1, 1)


def _channels_first(tensor: Any) -> Any:
    import torch

    # `contiguous` would keep channels-last strides on axes of one, which PyTorch then goes by.
    return tensor.movedim(-1, 1).clone(memory_format=torch.contiguous_format)


def _after_prologue(conv: WithPrologue, tensors: dict[str, Any], padding: list[int]) -> Any:
    from torch.nn import functional

    x = tensors["x"]
    if conv.gated:
        y = x * tensors["gate"]
    else:
        scale, shift = (tensors[name].view(-1, *[1] * len(conv.size)) for name in conv.factors)
        y = shift.addcmul(x, scale)
    y = (pytorch_activation(conv.input_activation)(y) if conv.input_activation else y).to(x.dtype)
    return functional.pad(y, padding) if padding else y


def _call(
    conv: Conv | Transposed, arranged: Callable[[Any], Any], compiles: bool = False, **inputs: Any
) -> Callable[[], object]:
    import torch
    from torch.nn import functional

    tensors = {name: x if x.ndim == 1 else arranged(x) for name, x in inputs.items()}
    padding, more = conv.padding, []
    if isinstance(conv, Transposed):
        mode = True, conv.output_padding
    else:
        mode = False, (0,) * len(conv.size)
        # A gradient takes the operand that it is the gradient of, for its shape and layout.
        for name, tensor in (("x", conv.input), ("weight", conv.weight)):
            if name not in tensors:
                tensors[name] = arranged(inputs["grad"].new_empty(tensor.shape))
        if any(conv.end_padding):
            padding = tuple(map(min, conv.pads))
            more = [size - min(pair) for pair in conv.pads[::-1] for size in pair]
            if not isinstance(conv, WithPrologue):
                tensors["x"] = functional.pad(tensors["x"], more)
    x, weight = tensors["x"], tensors["weight"]
    window = conv.stride, padding, conv.dilation, *mode, conv.groups

    def compute() -> object:
        if not isinstance(conv, Epilogue):
            wanted = [isinstance(conv, DataGradient), not isinstance(conv, DataGradient), False]
            backward = torch.ops.aten.convolution_backward
            return backward(tensors["grad"], x, weight, None, *window, wanted)
        image = _after_prologue(conv, tensors, more) if isinstance(conv, WithPrologue) else x
        y = torch.convolution(image, weight, tensors.get("bias"), *window)
        return conv.finished_by_pytorch(y, tensors)

    run = torch.compile(compute, dynamic=False, fullgraph=True) if compiles else compute

    def call() -> object:
        allow_tf32 = conv.dtype == "tf32"
        # A limit of zero has cuDNN try all of its algorithms.
        with torch.backends.cudnn.flags(True, True, benchmark_limit=0, allow_tf32=allow_tf32):
            return run()

    return call
