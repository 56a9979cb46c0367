"""Makes a nearest upsampling part of the convolution that reads it.

Neighbouring taps then read the same pixel, so their weights can be added first. That leaves a
transposed convolution of the small image: after a doubling, 4 taps for each result in place of 9.
"""

import itertools
import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from autotune.torch.patterns import Builder, are_equal, arguments, only_user, value

_FEWEST_PIXELS = 512  # On fewer, the time goes to the weights, of which there are then more.


def fold_into_convolution(upsampling: Any) -> bool:
    """Change the one convolution that reads a doubled image, if that saves time."""
    conv, x = only_user(upsampling), upsampling.args[0]
    if not conv or conv.target is not torch.ops.aten.convolution.default:
        return False
    source, weight, bias, stride, padding, dilation, is_transposed, _, groups = arguments(
        conv
    ).values()
    size, taps = value(x).shape[2:], value(weight).shape[2:]
    numbers = *taps, *stride, *padding, *dilation, groups
    if source is not upsampling or is_transposed or any(type(n) is not int for n in numbers):
        return False
    is_doubled = are_equal([2 * n for n in size], value(upsampling).shape[2:])
    is_small = statically_known_true(value(x).shape[0] * math.prod(size) < _FEWEST_PIXELS)
    cut = [k - 1 - p for k, p in zip(taps, itertools.cycle(padding))]
    if (
        not is_doubled
        or is_small
        or {*stride, *dilation, groups} != {1}
        or min(taps) < 2
        or min(cut) < 0
    ):
        return False
    summed: Node = Builder(conv).inline(_summed_taps, weight)
    rank = len(size)
    conv.args = x, summed, bias, [2] * rank, cut, [1] * rank, True, [0] * rank, 1
    return True


def _summed_taps(weight: Tensor) -> Tensor:
    wide = weight.to(torch.promote_types(weight.dtype, torch.float32))
    for inner in range(weight.dim() - 2):
        ends = (functional.pad(wide, [0, 0] * inner + each) for each in ([0, 1], [1, 0]))
        wide = torch.add(*ends)
    return wide.flip(list(range(2, weight.dim()))).transpose(0, 1).to(weight.dtype)
