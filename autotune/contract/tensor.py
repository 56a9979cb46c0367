"""Descriptions of an op's operands."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autotune.contract.dtypes import DTYPES, numpy_dtype
from autotune.contract.sizes import are_ints

Array = Any
"""A CuPy array, a PyTorch tensor or a NumPy array."""


@dataclass(frozen=True)
class Tensor:
    """The shape and dtype of a dense, row-major array."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(map(int, self.shape))  # A product of NumPy ints could overflow.

    @property
    def itemsize(self) -> int:
        return numpy_dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __str__(self) -> str:
        return f"shape {self.shape} and dtype {self.dtype}"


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
        return sum(tensor.nbytes for tensor in self.inputs.values())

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
