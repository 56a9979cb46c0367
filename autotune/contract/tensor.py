"""Descriptions of an op's operands."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, overload

import numpy as np

from autotune.contract.device import WIDEST_ALIGNMENT
from autotune.contract.dtypes import DTYPES, itemsize
from autotune.contract.sizes import Divisor, are_ints
from autotune.contract.strides import checked_strides, dense_strides

Array = Any
"""A CuPy array, a PyTorch tensor or a NumPy array."""


@dataclass(frozen=True)
class Tensor:
    """The shape, dtype and layout of an array."""

    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...] = ()
    """In elements, and empty for a dense, row-major array. Zero broadcasts an input's axis."""

    def __post_init__(self) -> None:
        if self.strides != ():
            object.__setattr__(self, "strides", checked_strides(self.shape, self.strides))

    @overload
    def stride(self) -> tuple[int, ...]: ...
    @overload
    def stride(self, axis: int) -> int: ...
    def stride(self, axis: int | None = None) -> int | tuple[int, ...]:
        """The elements from one index to the next, along one axis or each, also if it is dense."""
        strides = self.strides or dense_strides(self.shape)
        return strides if axis is None else strides[axis]

    @property
    def is_dense(self) -> bool:
        return not self.strides

    @property
    def dense(self) -> "Tensor":
        return Tensor(self.shape, self.dtype)

    @property
    def unbroadcast(self) -> "Tensor":
        """With one index along each broadcast axis."""
        if 0 not in self.strides:
            return self
        shape = (
            size if stride else 1 for size, stride in zip(self.shape, self.strides, strict=True)
        )
        return Tensor(tuple(shape), self.dtype, self.strides)

    @property
    def pitch(self) -> int | None:
        """The elements from row to row, if the last axis is dense and rows are evenly spaced."""
        *outer, columns = self.shape or (1,)
        if self.is_dense:
            return columns
        rows = (stride for size, stride in zip(outer, self.strides, strict=False) if size > 1)
        pitch = min(rows, default=0)
        return pitch if pitch >= columns and self == self.dense.pitched(pitch) else None

    def pitched(self, pitch: int) -> "Tensor":
        """With rows that are `pitch` elements apart, as in a slice of the last axis. 0 is dense."""
        strides = dense_strides((*self.shape[:-1], pitch)) if pitch else ()
        return Tensor(self.shape, self.dtype, strides)

    def argument(self, name: str) -> str | tuple[str, Divisor, int]:
        """What a kernel's `SliceIf<T, not is_dense>` takes for the operand of that name."""
        if self.is_dense:
            return name
        if self.pitch is None:
            raise ValueError(f"{name} is no slice of a last axis: it has {self}")
        return name, Divisor(self.shape[-1]), self.pitch - self.shape[-1]

    @property
    def alignment(self) -> int:
        """The bytes, at most 16, that divide every stride but those of one element."""
        steps = (stride * self.itemsize for stride in self.stride() if stride != 1)
        return math.gcd(WIDEST_ALIGNMENT, *steps)

    @property
    def size(self) -> int:
        return math.prod(map(int, self.shape))  # A product of NumPy ints could overflow.

    @property
    def itemsize(self) -> int:
        return itemsize(self.dtype)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def span_bytes(self) -> int:
        """From the first element to the end of the last, with any gaps."""
        if self.is_dense:
            return self.nbytes
        axes = zip(self.shape, self.strides, strict=True)
        return (1 + sum((int(size) - 1) * stride for size, stride in axes)) * self.itemsize

    def __str__(self) -> str:
        strides = f", strides {self.strides}" if self.strides else ""
        return f"shape {self.shape}{strides} and dtype {self.dtype}"


@dataclass(frozen=True)
class Noise:
    """Stands for an input of uniform random floats, with this standard deviation and mean."""

    scale: float = 1.0
    mean: float = 0.0


@dataclass(frozen=True)
class Signature:
    """An op's operands for one problem. A name among both inputs and outputs works in place."""

    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    scalars: Mapping[str, np.generic] = field(default_factory=dict)
    """Run-time arguments: each value is the one used in tuning."""

    def __post_init__(self) -> None:
        require_well_formed(self.tensors)
        for name, tensor in self.inputs.items():
            if self.outputs.get(name, tensor) != tensor:
                raise TypeError(f"{name} works in place, so its input and output must be alike")
        for name, tensor in self.outputs.items():
            if 0 in tensor.strides:
                raise TypeError(f"{name} is an output, so it cannot be broadcast")
        for name, value in self.scalars.items():
            if name in self.inputs or name in self.outputs:
                raise TypeError(f"{name} names both a tensor and a scalar")
            if not isinstance(value, np.generic):
                wanted = "a NumPy scalar, such as np.float32(2)"
                raise TypeError(f"the scalar {name} must be {wanted}, not {value!r}")

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {**self.inputs, **self.outputs}

    @property
    def bytes_read(self) -> int:
        return sum(tensor.unbroadcast.nbytes for tensor in self.inputs.values())

    @property
    def bytes_written(self) -> int:
        return sum(tensor.nbytes for tensor in self.outputs.values())


def require_well_formed(tensors: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a Tensor, not {tensor!r}")
        if not are_ints(tensor.shape):
            raise TypeError(f"the shape of {name} must be a tuple of ints, not {tensor.shape!r}")
        if tensor.dtype not in DTYPES:
            wanted = ", ".join(DTYPES)
            raise TypeError(f"the dtype of {name} must be one of {wanted}, not {tensor.dtype!r}")
