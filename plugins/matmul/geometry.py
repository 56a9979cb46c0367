"""A problem as the kernels see it: its macros and its arguments. See geometry.cuh."""

import math
from functools import lru_cache
from typing import Any

from autotune import Device, Divisor, Kernel, Source, require
from autotune.plugins.common.product import Product, ceil_div
from autotune.plugins.matmul.problems import Matmul, Operand

# More prefetched lines than this are evicted before they are read.
_WHOLE_PREFETCH_BYTES = 8 << 20
_HEAD_BYTES = 4 << 20
_LARGE_MULTIPLY_ADDS = 2**25  # for each multiprocessor
NO_STREAMS = (0, 0), (0, 0)


class Geometry(Product):
    def __init__(self, problem: Matmul) -> None:
        self.m, self.n, self.k, self.count = problem.m, problem.n, problem.k, problem.count
        self.a, self.b = a, b = problem.a, problem.b
        signature = problem.tensors()
        spans = (tensor.span_bytes // tensor.itemsize for tensor in signature.tensors.values())
        sizes = self.m, self.n, self.k, self.count
        # An empty tensor has no span, but its sizes and strides are still arguments.
        largest_index = max(*spans, *sizes, *a.batch_strides, *b.batch_strides)
        super().__init__(problem, signature, largest_index)

        def strides(operand: Operand) -> tuple[Any, ...]:
            return tuple(map(self.index, operand.batch_strides or (0,))), self.index(operand.pitch)

        # What lies between the rows of a slice would be prefetched for nothing.
        self._dense_bytes = [
            x.span_bytes * (x.span_bytes == x.unbroadcast.nbytes)
            for x in (signature.inputs["a"], signature.inputs["b"])
        ]
        self._is_dense_batch = self.count > 1 and not (problem.a_strides or problem.b_strides)
        self._batch = tuple(Divisor(max(size, 1)) for size in problem.batch or (1,))
        self._layout = (*map(self.index, sizes), strides(a), strides(b), self._batch)
        self.shape = self.prefetching(_HEAD_BYTES)

    def prefetching(self, head_bytes: int) -> tuple[Any, ...]:
        """The `Shape` of a kernel that prefetches a small operand, and the head of a large one."""
        heads = (n if n <= _WHOLE_PREFETCH_BYTES else head_bytes for n in self._dense_bytes)
        return *self._layout, *heads

    def streaming(self, lead_bytes: int, blocks: int) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The `Shape` and the `Streams` of a kernel whose blocks each read once and then end.

        Only in a long batch of small matrices do the blocks go through memory in order.
        """
        total = sum(self._dense_bytes)
        is_long = total > _WHOLE_PREFETCH_BYTES and 4 * total < self.count * lead_bytes
        if not (self._is_dense_batch and is_long):
            return self.prefetching(lead_bytes), NO_STREAMS
        leads = (lead_bytes * n // total // 128 * 128 for n in self._dense_bytes)
        streams = tuple((n, ceil_div(n, 128 * blocks) * 128) for n in self._dense_bytes)
        return (*self._layout, *leads), streams

    def is_large(self, device: Device) -> bool:
        """Whether the problem has so much arithmetic that a poor config is not worth trying."""
        return self.outputs * self.k > _LARGE_MULTIPLY_ADDS * device.multiprocessors

    def operand_vector(self, operand: Operand, device: Device) -> int:
        """The widest load that suits every row of the operand."""
        return self.vector(math.gcd(operand.width, operand.pitch, *operand.batch_strides), device)

    def tiles(self, tile_m: int, tile_n: int, group: int = 8) -> tuple[int, tuple[Divisor, ...]]:
        """The number of tiles in the batch, and their `TileGrid`."""
        rows, columns = max(ceil_div(self.m, tile_m), 1), max(ceil_div(self.n, tile_n), 1)
        groups = ceil_div(rows, group if columns > group else 1)
        sizes = ceil_div(rows, groups), columns, groups
        return self.count * math.prod(sizes) * (self.outputs > 0), tuple(map(Divisor, sizes))

    def require_useful_split(self, device: Device, split: int, blocks: int, least_k: int) -> None:
        if split > 1:
            require(split * least_k <= self.k, "K is too short for this split")
            room = 8 * max(device.multiprocessors, 8)
            require(blocks * split <= room, "the device is full with a smaller split")

    def kernel(self, source: Source, name: str, **defines: Any) -> Kernel:
        """A kernel that may include geometry.cuh."""
        layout = {"A_K_MAJOR": self.a.k_major, "B_K_MAJOR": self.b.k_major}
        return self.shared_kernel(source, name, BATCH_AXES=len(self._batch), **layout, **defines)


def prefers_tensor_cores(problem: Matmul, device: Device) -> bool:
    """The CPU only emulates them, and on a GeForce card they gain nothing for wide floats."""
    is_slower = problem.dtype in ("float32", "float64") and "GeForce" in device.name
    return device.is_gpu and device.capability >= 80 and not is_slower


geometry_of = lru_cache(maxsize=64)(Geometry)  # A search plans many configs for one problem.
