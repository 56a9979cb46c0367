"""PyTorch's layers with the tuned kernels inside."""

from typing import Any, Self

from torch import Tensor, nn

from autotune.torch import functional
from autotune.torch.folding import forget_folds


class Conv2d(nn.Conv2d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode != "zeros":
            return super()._conv_forward(input, weight, bias)  # type: ignore[no-any-return]
        window = self.stride, self.padding, self.dilation, self.groups
        return functional.conv2d(input, weight, bias, *window)

    def train(self, mode: bool = True) -> Self:
        if mode:  # a training step replayed from a CUDA graph changes weights unseen
            forget_folds(self)
        return super().train(mode)


class MaxPool2d(nn.MaxPool2d):
    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return functional.max_pool2d(input, *window, self.return_indices)


class AvgPool2d(nn.AvgPool2d):
    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return functional.avg_pool2d(input, *window, self.count_include_pad, self.divisor_override)


class AdaptiveMaxPool2d(nn.AdaptiveMaxPool2d):
    def forward(self, input: Tensor) -> Any:
        return functional.adaptive_max_pool2d(input, self.output_size, self.return_indices)


class AdaptiveAvgPool2d(nn.AdaptiveAvgPool2d):
    def forward(self, input: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(input, self.output_size)


POOLS = (MaxPool2d, AvgPool2d, AdaptiveMaxPool2d, AdaptiveAvgPool2d)
REPLACEMENTS: dict[type, type[nn.Module]] = {ours.__mro__[1]: ours for ours in (Conv2d, *POOLS)}
