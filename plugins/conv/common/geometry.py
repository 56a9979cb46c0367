"""A problem as the kernels see it: its GEMM, its macros and its arguments. See geometry.cuh."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from autotune import Device, Divisor, Kernel, Source, require
from autotune.plugins.common.product import INDEX32_LIMIT as INDEX32_LIMIT
from autotune.plugins.common.product import Product
from autotune.plugins.common.product import ceil_div as ceil_div
from autotune.plugins.conv.problems import Conv, DataGradient, Flipped, Forward

_LARGE_MULTIPLY_ADDS = 2**28  # for each multiprocessor
# Every block needs the weights at once, but only the first blocks' images are worth prefetching.
_PREFETCH_BYTES = {"weight": 16 << 20, "x": 4 << 20, "grad": 4 << 20}


def require_tensor_cores(conv: Conv, device: Device) -> None:
    require(device.capability >= 80, "the device has no tensor cores of this kind")
    require(conv.dtype != "float64", "tensor cores are not used for float64")
    emulation_is_slow = not device.is_gpu and geometry_of(conv).is_large(device)
    require(not emulation_is_slow, "the CPU back end emulates tensor cores too slowly")


class Geometry(Product):
    """A problem as the GEMMs of gemm_view.cuh. One axis is treated as two, with a height of one."""

    def __init__(self, conv: Conv) -> None:
        def at_least_2d(sizes: tuple[int, ...], fill: int = 1) -> tuple[int, ...]:
            return sizes if len(sizes) > 1 else (fill, *sizes)

        self.in_size, self.out_size = at_least_2d(conv.size), at_least_2d(conv.out_size)
        self.kernel_size, self.stride = at_least_2d(conv.kernel_size), at_least_2d(conv.stride)
        self.dilation, self.extent = at_least_2d(conv.dilation), at_least_2d(conv.extent)
        self.padding = at_least_2d(conv.padding, 0)
        self.gcd = tuple(map(math.gcd, self.stride, self.dilation))

        backward = isinstance(conv, DataGradient)
        grid = tuple(map(ceil_div, self.in_size, self.stride)) if backward else self.out_size
        phases = tuple(map(min, self.in_size, self.stride)) if backward else (1,) * len(grid)
        pixels = conv.batch * math.prod(grid)
        self.phases = math.prod(phases)
        self.gemms = conv.groups * self.phases
        """The number of GEMMs. Each is at most `m` by `n` by `k`."""
        self.m, self.n, self.k = self._gemm_shape(conv, pixels)

        signature = conv.tensors()
        sizes = (x.span_bytes // x.itemsize for x in signature.tensors.values())
        largest_index = max(*sizes, self.gemms * self.m * self.n)
        super().__init__(conv, signature, largest_index)
        a, b, *_ = signature.inputs
        self.pitches = {name: x.pitch or 0 for name, x in signature.tensors.items()}
        """The elements from pixel to pixel in each tensor, which may be a slice of channels."""
        operands = ((name, signature.inputs[name]) for name in (a, b))
        prefetched = (min(x.nbytes, _PREFETCH_BYTES[name]) * x.is_dense for name, x in operands)
        divisors = tuple(map(Divisor, grid))
        self.shape: tuple[Any, ...] = (
            self.in_size,
            self.out_size,
            divisors,
            self.index(pixels),
            *prefetched,
            self.pitches[a],
        )

        windows = self.kernel_size, self.stride, self.padding, self.dilation, self.gcd
        clipped = any(conv.padding + conv.end_padding)
        self.overhangs = _overhangs(conv)
        self.pointwise = conv.taps == 1 and not clipped and max(conv.stride) == 1
        self._defines |= {
            "PASS": conv.name,
            "RANK": len(grid),
            "WINDOWS": tuple(zip(*windows, strict=True)),
            "PHASES": phases,
            "PHASE_COUNT": self.phases,
            "CLIPPED": clipped,
            "POINTWISE": self.pointwise,
            "OVERHANGS": self.overhangs,
        }
        self._channels = {
            "GROUPS": conv.groups,
            "IN_CHANNELS": conv.in_channels,
            "OUT_CHANNELS": conv.out_channels,
            "INPUT_PITCH": getattr(conv, "x_pitch", 0) or conv.in_channels,
        }

    def shape_prefetching(self, most_bytes: int) -> tuple[Any, ...]:
        """The kernels' `Shape`, with a prefetch of no more than that of each operand."""
        *sizes, a_bytes, b_bytes, pitch = self.shape
        return *sizes, min(a_bytes, most_bytes), min(b_bytes, most_bytes), pitch

    def is_large(self, device: Device) -> bool:
        """Whether the problem has so much arithmetic that a poor config is not worth trying."""
        return self.outputs * self.k > _LARGE_MULTIPLY_ADDS * device.multiprocessors

    def inputs_under(self, tile: tuple[int, ...]) -> tuple[int, ...]:
        """The size of the input that a tile of outputs reads."""
        axes = zip(tile, self.stride, self.extent, strict=True)
        return tuple((outputs - 1) * stride + extent for outputs, stride, extent in axes)

    def patch_pixels(self, height: int, width: int) -> int:
        """The input pixels under a tile of outputs, if the window had no dilation."""
        axes = zip((height, width), self.stride, self.kernel_size, strict=True)
        return math.prod((outputs - 1) * stride + kernel for outputs, stride, kernel in axes)

    def affine_table_bytes(self, channels: int) -> int:
        """The static shared memory that epilogue.cuh's `affine_table` takes."""
        return 8 * channels * self.batch_norm

    def kernel(self, source: Source, name: str, **defines: Any) -> Kernel:
        """A kernel that may include channels.cuh."""
        return self.shared_kernel(source, name, **self._channels, **defines)

    def tiles(self, batch: int, along_y: int, along_x: int) -> tuple[Divisor, Divisor, np.generic]:
        """The `Tiles` argument of geometry.cuh."""
        return Divisor(along_y), Divisor(along_x), self.index(batch * along_y * along_x)

    def _gemm_shape(self, conv: Conv, pixels: int) -> tuple[int, int, int]:
        if isinstance(conv, Forward):
            return pixels, conv.group_outputs, conv.filter_size
        if isinstance(conv, DataGradient):
            periods = (stride // gcd for stride, gcd in zip(self.stride, self.gcd, strict=True))
            taps = math.prod(map(ceil_div, self.kernel_size, periods))
            return pixels, conv.group_inputs, taps * conv.group_outputs
        return conv.group_outputs, conv.filter_size, pixels


def _overhangs(conv: Conv) -> bool:
    """Whether a data gradient has taps beyond the gradient's edge, which must count for nothing."""
    if not isinstance(conv, DataGradient):
        return isinstance(conv, Flipped) and any(conv.padding)
    axes = zip(conv.size, conv.out_size, conv.extent, conv.stride, conv.padding, strict=True)
    return conv.confines_infinite_weights and any(
        extent - padding > stride or size + padding > outputs * stride
        for size, outputs, extent, stride, padding in axes
    )


geometry_of = lru_cache(maxsize=64)(Geometry)  # a search plans thousands of configs for one problem
