"""What the kernels need to know of a problem: its matrix product, its macros and its arguments."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from autotune import Device, Divisor, Kernel, Launch, Plan, Source, Tensor, ctype, require
from autotune.plugins.conv.problems import Conv, DataGradient, Forward

NARROW_LIMIT = 2**31 - 2**24  # leaves room for a tile or a split that runs past the end

_MERGE_THREADS = 128
_LONG_PRODUCTS = 2**28  # for each multiprocessor
_LONGEST_RUN = 2**14  # tensor cores round toward zero, so a sum of more terms drifts too far
# Every block wants weights soon. Of images, only the first blocks' are worth fetching ahead.
_HEAD_BYTES = {"weight": 16 << 20, "x": 4 << 20, "grad": 4 << 20}


def source(name: str) -> Source:
    return Source(Path(__file__).with_name(name))


_MERGE = source("merge.cu")


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def require_tensor_cores(conv: Conv, device: Device) -> None:
    require(device.capability >= 80, "the device has no tensor cores of this kind")
    require(conv.dtype != "float64", "tensor cores are not used for float64")
    require(
        device.is_gpu or not layout_of(conv).is_long(device), "the host imitates them too slowly"
    )


class Layout:
    """A problem as product.cuh sees it. One axis is laid out as two, with a height of one."""

    def __init__(self, conv: Conv) -> None:
        def lifted(sizes: tuple[int, ...], fill: int = 1) -> tuple[int, ...]:
            return sizes if len(sizes) > 1 else (fill, *sizes)

        self.itemsize = conv.input.itemsize
        self.in_size, self.out_size = lifted(conv.size), lifted(conv.out_size)
        self.kernel_size, self.stride = lifted(conv.kernel_size), lifted(conv.stride)
        self.dilation, self.extent = lifted(conv.dilation), lifted(conv.extent)
        self.padding = lifted(conv.padding, 0)
        self.common = tuple(map(math.gcd, self.stride, self.dilation))

        backward = isinstance(conv, DataGradient)
        steps = tuple(map(ceil_div, self.in_size, self.stride)) if backward else self.out_size
        phases = tuple(map(min, self.in_size, self.stride)) if backward else (1,) * len(steps)
        pixels = conv.batch * math.prod(steps)
        self.phases = math.prod(phases)
        self.products = conv.groups * self.phases
        """How many matrix products there are, each of `rows` by `columns` by `depth` at most."""
        self.rows, self.columns, self.depth = self._product(conv, pixels)

        signature = conv.tensors()
        ((output, written),) = signature.outputs.items()
        self.outputs = written.size
        self.sum_dtype = "float64" if conv.dtype == "float64" else "float32"
        left, right, *rest = signature.inputs
        optional = (name if name in rest else None for name in ("bias", "residual"))
        self.operands = (left, right, *optional, output)

        sizes = (tensor.size for tensor in signature.tensors.values())
        wide = max(*sizes, self.products * self.rows * self.columns) >= NARROW_LIMIT
        self.index = np.uint64 if wide else np.uint32
        heads = (min(signature.inputs[name].nbytes, _HEAD_BYTES[name]) for name in (left, right))
        divisors = tuple(map(Divisor, steps))
        self.shape = (self.in_size, self.out_size, divisors, self.index(pixels), *heads)

        windows = self.kernel_size, self.stride, self.padding, self.dilation, self.common
        clipped = any(conv.padding + conv.end_padding)
        self.pointwise = conv.taps == 1 and not clipped and max(conv.stride) == 1
        self._defines: dict[str, Any] = {
            "DTYPE": ctype(conv.stored_dtype),
            "INDEX": ctype("uint64" if wide else "uint32"),
            "BIAS": "bias" in rest,
            "RESIDUAL": "residual" in rest,
            "ACTIVATION": getattr(conv, "activation", None) or "none",
            "PASS": conv.name,
            "RANK": len(steps),
            "GROUPS": conv.groups,
            "IN_CHANNELS": conv.in_channels,
            "OUT_CHANNELS": conv.out_channels,
            "WINDOWS": tuple(zip(*windows, strict=True)),
            "PHASES": phases,
            "PHASE_COUNT": self.phases,
            "CLIPPED": clipped,
            "POINTWISE": self.pointwise,
        }

    def is_long(self, device: Device) -> bool:
        """Whether there is so much arithmetic that a poor config is not worth trying."""
        return self.outputs * self.depth > _LONG_PRODUCTS * device.multiprocessors

    def least_split(self, sharers: int) -> int:
        """Into how many runs each of those who share the depth must cut its part."""
        return max(ceil_div(self.depth, sharers * _LONGEST_RUN), 1)

    def inputs_under(self, tile: tuple[int, ...]) -> tuple[int, ...]:
        """The size of the input that a tile of outputs reads."""
        axes = zip(tile, self.stride, self.extent, strict=True)
        return tuple((outputs - 1) * stride + extent for outputs, stride, extent in axes)

    def vector(self, run: int, device: Device, most_bytes: int = 16) -> int:
        """The most elements that one access can take from runs of `run` consecutive ones."""
        return math.gcd(run, max(min(most_bytes, device.alignment) // self.itemsize, 1))

    def kernel(self, source: Source, name: str, **defines: int) -> Kernel:
        return source.kernel(name, **self._defines, **defines)

    def tiles(self, batch: int, down: int, across: int) -> tuple[Divisor, Divisor, np.generic]:
        return Divisor(down), Divisor(across), self.index(batch * down * across)

    def product_args(self, merged: bool) -> tuple[Any, ...]:
        """The arguments of a kernel that may leave partial sums to be `merged`."""
        return self.operands, self.shape, ("partials" if merged else None, self.index(self.outputs))

    def merged(self, launch: Launch, splits: int, device: Device) -> Plan:
        """`launch`, and after it the kernel that adds up its partial sums."""
        vector = min(self.vector(self.columns, device), 4)
        sharers = 1 if splits <= 16 else 4 if splits <= 64 else 16
        width = _MERGE_THREADS // sharers
        kernel = self.kernel(_MERGE, "conv_merge", VECTOR=vector, WIDTH=width, SHARERS=sharers)
        args = self.operands, ("partials", self.index(self.outputs)), splits
        blocks = ceil_div(self.outputs // vector, width)
        merge = Launch(kernel, blocks, (width, sharers), args, overlap=True)
        return Plan([launch, merge], {"partials": Tensor((splits, self.outputs), self.sum_dtype)})

    def _product(self, conv: Conv, pixels: int) -> tuple[int, int, int]:
        if isinstance(conv, Forward):
            return pixels, conv.group_outputs, conv.filter_size
        if isinstance(conv, DataGradient):
            periods = (s // common for s, common in zip(self.stride, self.common, strict=True))
            taps = math.prod(map(ceil_div, self.kernel_size, periods))
            return pixels, conv.group_inputs, taps * conv.group_outputs
        return conv.group_outputs, conv.filter_size, pixels


layout_of = lru_cache(maxsize=64)(Layout)  # a search plans thousands of configs for one problem
