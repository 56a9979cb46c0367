"""The problem: a batch of matrix products, with an epilogue."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from autotune import FLOATS, Signature, Tensor, layout_field, per_axis
from autotune.plugins.common.epilogue import Epilogue
from autotune.plugins.common.slices import normalise_pitch

DTYPES = (*FLOATS, "tf32")
LAYOUTS = ("nn", "nt", "tn", "tt")
_STRIDES = "a_strides", "b_strides"


class Operand(NamedTuple):
    """How A or B lies in memory, in elements."""

    k_major: bool
    """Whether neighbours along K are adjacent. If not, those along M or N are."""
    width: int
    """The size of that contiguous axis."""
    height: int
    """The size of the other."""
    pitch: int
    """The stride of the other."""
    batch_strides: tuple[int, ...]
    """A stride of 0 broadcasts."""


@dataclass(frozen=True, kw_only=True)
class Matmul(Epilogue):
    """`(*batch, m, k)` times `(*batch, k, n)`. The output is row-major."""

    batch: tuple[int, ...] = ()
    m: int
    n: int
    k: int
    dtype: str = "float32"
    """`tf32` stands for float32 arrays whose products may be rounded to TF32."""
    layout: str = "nn"
    """For A and then B, `n` if it is row-major and `t` if it is column-major."""
    a_strides: tuple[int, ...] = layout_field(())
    """Those of the batch's axes and then the pitch, unless the operand is dense."""
    b_strides: tuple[int, ...] = layout_field(())

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise TypeError(f"dtype must be one of {', '.join(DTYPES)}, not {self.dtype}")
        if self.layout.lower() not in LAYOUTS:
            raise ValueError(f"layout must be one of {', '.join(LAYOUTS)}, not {self.layout!r}")
        for name in "mnk":
            per_axis(name, getattr(self, name), 1, least=0)
        if not isinstance(self.batch, Sequence):
            self._replace_batch()
        for size in self.batch:
            per_axis("batch", size, 1, least=0)
        self.normalise_epilogue(self.dtype)
        orders = map(self._normalised, _STRIDES, self.layout.lower(), self._matrices)
        object.__setattr__(self, "layout", "".join(orders))
        object.__setattr__(self, "batch", tuple(size for size in self.batch if size != 1))
        for field in ("residual_pitch", "y_pitch"):
            normalise_pitch(self, field, self.output)
        self.tensors()  # This refuses strides that overlap.

    def _replace_batch(self) -> None:
        """`--batch` gives one int, which the strides of the old batch's axes may not suit."""
        object.__setattr__(self, "batch", per_axis("batch", self.batch, 1, least=0))
        for field, order, sizes in zip(_STRIDES, self.layout.lower(), self._matrices, strict=True):
            if strides := getattr(self, field):
                *batch_strides, pitch = strides
                is_broadcast = batch_strides and not any(batch_strides)
                stride = 0 if is_broadcast else sizes[order == "t"] * pitch
                object.__setattr__(self, field, (stride, pitch))

    @property
    def _matrices(self) -> tuple[tuple[int, int], ...]:
        return (self.m, self.k), (self.k, self.n)

    def _normalised(self, field: str, order: str, matrix: tuple[int, int]) -> str:
        """Rewrite an operand's strides and give its order, so that equal problems are equal."""
        rows, columns = matrix
        height, width = (rows, columns) if order == "n" else (columns, rows)
        sizes = (*self.batch, height)
        dense = _dense_strides(sizes, width)
        strides = getattr(self, field) or dense
        if len(strides) != len(sizes) or min(strides) < 0:
            raise ValueError(f"{field} must be {len(sizes)} strides of at least 0, not {strides}")
        if height > 1 and strides[-1] < width:
            raise ValueError(f"the pitch in {field} must be at least {width}, not {strides[-1]}")
        pitch = strides[-1] if height > 1 else width
        if pitch == width and min(rows, columns) == 1:  # A dense vector has both orders.
            order, height, width, pitch = "n", rows, columns, columns
        kept = (stride for size, stride in zip(self.batch, strides, strict=False) if size != 1)
        strides, sizes = (*kept, pitch), (*(size for size in self.batch if size != 1), height)
        is_dense = strides == _dense_strides(sizes, width) or 0 in (*sizes, width)
        object.__setattr__(self, field, () if is_dense else strides)
        return order

    @property
    def count(self) -> int:
        return math.prod(self.batch)

    @property
    def stored_dtype(self) -> str:
        return "float32" if self.dtype == "tf32" else self.dtype

    @property
    def itemsize(self) -> int:
        return self.output.itemsize

    @property
    def output(self) -> Tensor:
        return Tensor((*self.batch, self.m, self.n), self.stored_dtype)

    @property
    def a(self) -> Operand:
        return self._operand(self.layout[0] == "n", self.m, self.a_strides)

    @property
    def b(self) -> Operand:
        return self._operand(self.layout[1] == "t", self.n, self.b_strides)

    def _operand(self, k_major: bool, size: int, strides: tuple[int, ...]) -> Operand:
        height, width = (size, self.k) if k_major else (self.k, size)
        *batch_strides, pitch = strides or _dense_strides((*self.batch, height), width)
        if width == pitch == 1:  # A dense vector is contiguous along its length.
            return Operand(not k_major, height, 1, height, tuple(batch_strides))
        return Operand(k_major, width, height, pitch, tuple(batch_strides))

    def tensors(self) -> Signature:
        def tensor(operand: Operand, is_row_major: bool, *sizes: int) -> Tensor:
            strides = (operand.pitch, 1) if is_row_major else (1, operand.pitch)
            shape = (*self.batch, *sizes)
            return Tensor(shape, self.stored_dtype, (*operand.batch_strides, *strides))

        a = tensor(self.a, self.a.k_major, self.m, self.k)
        b = tensor(self.b, not self.b.k_major, self.k, self.n)
        return self.signature(self.output, a=a, b=b)


def _dense_strides(sizes: tuple[int, ...], width: int) -> tuple[int, ...]:
    return Tensor((*sizes, width), "uint8").stride()[:-1]
