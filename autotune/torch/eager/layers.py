"""PyTorch's layers with the tuned kernels inside."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from autotune.dispatch.recording import named_layer, recorders
from autotune.torch.eager.patches import is_patched
from autotune.torch.ops import functional

_UNNAMED = nullcontext()


class Layer(nn.Module):
    _layer_name = ""
    """The layer's name in the accelerated model."""

    def _named(self) -> AbstractContextManager[None]:
        """A block whose calls have this layer's name in a recording."""
        if torch.compiler.is_compiling() or not recorders:
            return _UNNAMED
        return named_layer(self._layer_name)


class Conv2d(nn.Conv2d, Layer):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode != "zeros" or is_patched(nn.Conv2d, "_conv_forward"):
            return super()._conv_forward(input, weight, bias)  # type: ignore[no-any-return]
        window = self.stride, self.padding, self.dilation, self.groups
        with self._named():
            return functional.conv2d(input, weight, bias, *window)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "qconfig" and value is not None and type(self) is Conv2d:
            # Quantisation swaps layers by their exact type, and would pass over this one silently.
            self.__class__ = nn.Conv2d  # type: ignore[assignment]


class MaxPool2d(nn.MaxPool2d, Layer):
    def forward(self, input: Tensor) -> Any:
        if is_patched(nn.MaxPool2d):
            return super().forward(input)
        window = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        with self._named():
            return functional.max_pool2d(input, *window, self.return_indices)


class AvgPool2d(nn.AvgPool2d, Layer):
    def forward(self, input: Tensor) -> Tensor:
        if is_patched(nn.AvgPool2d):
            return super().forward(input)
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        with self._named():
            return functional.avg_pool2d(input, *window, self.divisor_override)


class AdaptiveMaxPool2d(nn.AdaptiveMaxPool2d, Layer):
    def forward(self, input: Tensor) -> Any:
        if is_patched(nn.AdaptiveMaxPool2d):
            return super().forward(input)
        with self._named():
            return functional.adaptive_max_pool2d(input, self.output_size, self.return_indices)


class AdaptiveAvgPool2d(nn.AdaptiveAvgPool2d, Layer):
    def forward(self, input: Tensor) -> Tensor:
        if is_patched(nn.AdaptiveAvgPool2d):
            return super().forward(input)
        with self._named():
            return functional.adaptive_avg_pool2d(input, self.output_size)


POOLS = (MaxPool2d, AvgPool2d, AdaptiveMaxPool2d, AdaptiveAvgPool2d)
REPLACEMENTS: dict[type, type[nn.Module]] = {ours.__mro__[1]: ours for ours in (Conv2d, *POOLS)}
