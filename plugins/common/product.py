"""A product of two operands with an epilogue, as its kernels see it. See operands.cuh."""

import math
from typing import Any

import numpy as np

from autotune import Device, Kernel, Signature, Source, Tolerance, ctype
from autotune.plugins.common import epilogue

INDEX32_LIMIT = 2**31 - 2**24  # leaves room for a tile or a K-split that runs past the end
TOLERANCES = {
    "float32": Tolerance(l2=3e-6),
    "tf32": Tolerance(relative=1e-3, floor=4e-3, l2=1e-3),
}


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


class Product:
    """GEMMs of at most `m` by `n` by `k`, whose A and B are the signature's first two inputs."""

    m: int
    n: int
    k: int
    shape: tuple[Any, ...]
    """The kernels' `Shape`, which each family defines."""

    def __init__(self, problem: object, signature: Signature, largest_index: int) -> None:
        (written,) = signature.outputs.values()
        self.itemsize = written.itemsize
        self.outputs, self.result_channels = written.size, written.shape[-1]
        self.accumulator_dtype = "float64" if written.dtype == "float64" else "float32"
        a, b, *rest = signature.inputs
        self.batch_norm, self.residual = "norm_mean" in rest, "residual" in rest
        self.plain = not rest
        """Whether the epilogue reads no tensor."""
        self.operands = a, b, *epilogue.arguments(signature)
        wide = largest_index >= INDEX32_LIMIT
        self.index = np.uint64 if wide else np.uint32
        self._general_defines: dict[str, Any] = {
            "DTYPE": ctype(written.dtype),
            "INDEX": ctype("uint64" if wide else "uint32"),
            **epilogue.macros(signature, problem),
        }
        self.residual_last: bool = self._general_defines["RESIDUAL_LAST"]
        self._defines = dict(self._general_defines)

    def vector(self, channels: int, device: Device, max_bytes: int = 16) -> int:
        """The widest access, in elements, that divides `channels` and suits the alignment."""
        return math.gcd(channels, max(min(max_bytes, device.alignment) // self.itemsize, 1))

    def shared_kernel(self, source: Source, name: str, **defines: Any) -> Kernel:
        """A kernel whose sizes are arguments, so that many problems share it."""
        return source.kernel(name, **self._defines, **defines)

    def general_kernel(self, source: Source, name: str, **defines: Any) -> Kernel:
        """A kernel that has only the macros of operands.cuh and epilogue.cuh, and no family's."""
        return source.kernel(name, **self._general_defines, **defines)
