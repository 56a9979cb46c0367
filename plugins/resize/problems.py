"""The problems of interpolation and of its gradient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

from autotune import FLOATS, Signature, Tensor, layout_field, per_axis
from autotune.plugins.resize.axes import RADII, Axis

MODES = {
    "nearest": ("nearest", (1, 2, 3)),
    "nearest-exact": ("nearest", (1, 2, 3)),
    "linear": ("linear", (1,)),
    "bilinear": ("linear", (2,)),
    "trilinear": ("linear", (3,)),
    "bicubic": ("cubic", (2,)),
    "lanczos": ("lanczos", (2,)),
}
"""Each mode's filter, and the numbers of axes that it takes."""

_SECTOR = 32  # A GPU reads memory in pieces of this many bytes.
_LONGEST_AXIS = 2**31 - 2**8  # This leaves room for a tile or a filter that runs past the end.


@dataclass(frozen=True, kw_only=True)
class Resize:
    """A channels-last input of shape `(batch, *size, channels)`."""

    batch: int
    size: tuple[int, ...]
    channels: int
    output_size: tuple[int, ...] = ()
    scale_factor: tuple[float, ...] = ()
    """It is kept only where it places the outputs otherwise than `output_size` alone would."""
    mode: str = "nearest"
    align_corners: bool = False
    antialias: bool = False
    dtype: str = "float32"
    pitch: int = layout_field(0)
    """From pixel to pixel of the result, if that is a slice of an array's channels."""

    is_backward: ClassVar[bool] = False

    def __post_init__(self) -> None:
        dtypes = FLOATS if self.is_backward else (*FLOATS, "uint8")
        if self.dtype not in dtypes:
            raise TypeError(f"dtype must be one of {', '.join(dtypes)}, not {self.dtype}")
        per_axis("batch", self.batch, 1, least=0)
        per_axis("channels", self.channels, 1, least=0)
        if self.pitch and self.pitch < self.channels:
            raise ValueError(f"pitch must be at least {self.channels}, not {self.pitch}")
        self._check_mode()
        self._settle_sizes()

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(map(self._axis, self.size, self.output_size, self._obeyed_factors))

    @cached_property
    def _obeyed_factors(self) -> tuple[float | None, ...]:
        """A factor such as 1.05 may leave an axis at its size. Some of PyTorch's GPU kernels then
        ignore it, as does its Lanczos filter."""
        is_nearest, rank = MODES[self.mode][0] == "nearest", len(self.size)
        if not self.scale_factor:
            return (None,) * rank
        if self.mode == "lanczos" or (is_nearest and rank == 2):
            axes = zip(self.size, self.output_size, self.scale_factor, strict=True)
            return tuple(None if inputs == outputs else factor for inputs, outputs, factor in axes)
        is_copied = self.size == self.output_size and not (is_nearest or self.antialias)
        return (None,) * rank if is_copied else self.scale_factor

    @property
    def filter(self) -> str:
        """An image that keeps its size is copied, so that no infinity in it spreads."""
        is_copied = self.size == self.output_size and not any(self._obeyed_factors)
        return "nearest" if is_copied else MODES[self.mode][0]

    @property
    def radius(self) -> int:
        return RADII[self.filter]

    @property
    def filter_taps(self) -> int:
        """The pixels under the filter along one axis, unless antialiasing stretches it."""
        return max(2 * self.radius, 1)

    @property
    def is_normalised(self) -> bool:
        """Whether windows are cut at the edge and scaled to total one. Else the edge repeats."""
        return self.filter == "lanczos" or (self.antialias and self.filter != "nearest")

    @property
    def has_fixed_taps(self) -> bool:
        """Whether each result is made from just the pixels under an unstretched filter."""
        return not self.is_backward and all(axis.stretch == 1 for axis in self.axes)

    @property
    def position_dtype(self) -> str:
        """PyTorch finds the nearest pixel in float32, which cannot count a very long axis."""
        return "float32" if all(axis.fits_float32 for axis in self.axes) else "float64"

    @property
    def input(self) -> Tensor:
        return Tensor((self.batch, *self.size, self.channels), self.dtype)

    @property
    def output(self) -> Tensor:
        return Tensor((self.batch, *self.output_size, self.channels), self.dtype)

    @property
    def source(self) -> Tensor:
        return self.output if self.is_backward else self.input

    @property
    def destination(self) -> Tensor:
        return (self.input if self.is_backward else self.output).pitched(self.pitch)

    @property
    def names(self) -> tuple[str, str]:
        """Those of the source and the destination."""
        return ("grad", "grad_x") if self.is_backward else ("x", "y")

    def taps(self, axis: Axis) -> int:
        """A bound on the source pixels under one destination pixel."""
        return (axis.most_outputs if self.is_backward else axis.most_inputs)(self.radius)

    def _axis(self, inputs: int, outputs: int, factor: float | None) -> Axis:
        ratio = 1 / factor if factor else inputs / outputs
        if self.filter == "nearest":
            return Axis(inputs, outputs, ratio, 0.5 if self.mode == "nearest-exact" else 0.0)
        if self.align_corners and inputs != outputs:
            ratio = (inputs - 1) / (outputs - 1) if outputs > 1 else 0.0
        # Under antialiasing, PyTorch aligns the step with the corners, but not the start.
        shift = 0.0 if self.align_corners and not self.antialias else (ratio - 1) / 2
        return Axis(inputs, outputs, ratio, shift, max(ratio, 1.0) if self.antialias else 1.0)

    def _check_mode(self) -> None:
        if not (isinstance(self.mode, str) and self.mode in MODES):
            raise ValueError(f"mode must be one of {', '.join(MODES)}, not {self.mode!r}")
        (kind, ranks), rank = MODES[self.mode], len(self.size)
        if rank not in ranks:
            fitting = ", ".join(mode for mode in MODES if rank in MODES[mode][1]) or "none"
            raise ValueError(f"mode {self.mode!r} cannot resize {rank} axes; these can: {fitting}")
        if self.align_corners and kind in ("nearest", "lanczos"):
            raise ValueError(f"align_corners does not apply to mode {self.mode!r}")
        if self.antialias and ranks != (2,):
            raise ValueError(f"antialias needs bilinear, bicubic or lanczos, not {self.mode!r}")

    def _settle_sizes(self) -> None:
        """Give equal problems equal fields."""
        rank = len(self.size)
        size = per_axis("size", self.size, rank)
        factors = _factors(self.scale_factor, rank)
        scaled = tuple(int(min(n * f, 2.0**62)) for n, f in zip(size, factors, strict=False))
        if not all(1 <= n <= _LONGEST_AXIS for n in scaled):
            raise ValueError(f"scale_factor {factors} would make size {size} into {scaled}")
        output_size = per_axis("output_size", self.output_size or scaled, rank)
        if scaled and scaled != output_size:
            raise ValueError(f"scale_factor makes size {size} into {scaled}, not {output_size}")
        if max(self.batch, *size, *output_size) > _LONGEST_AXIS:
            raise ValueError(f"the batch and each axis must be at most {_LONGEST_AXIS} long")
        implied = all(1 / f == n / m for f, n, m in zip(factors, size, output_size, strict=False))
        object.__setattr__(self, "size", size)
        object.__setattr__(self, "output_size", output_size)
        object.__setattr__(self, "scale_factor", () if implied or self.align_corners else factors)


@dataclass(frozen=True, kw_only=True)
class ResizeGradient(Resize):
    is_backward: ClassVar[bool] = True


def tensors(problem: Resize) -> Signature:
    source, destination = problem.names
    return Signature({source: problem.source}, {destination: problem.destination})


def bytes_needed(problem: Resize) -> int:
    """Shrinking without antialiasing skips rows, and the sectors of a row that hold no tap."""
    if not problem.has_fixed_taps or not problem.input.size:
        return problem.source.nbytes
    taps, pixel = problem.filter_taps, problem.channels * problem.input.itemsize
    *outer, last = problem.axes
    rows = math.prod(min(axis.outputs * taps, axis.inputs) for axis in outer)
    row = min(last.outputs * max(taps * pixel, _SECTOR), last.inputs * pixel)
    return problem.batch * rows * row


def _factors(value: Any, rank: int) -> tuple[float, ...]:
    given = tuple(value) if isinstance(value, Sequence) else (value,)
    if not all(isinstance(factor, Real) for factor in given):
        raise TypeError(f"scale_factor must be a number or a tuple of numbers, not {value!r}")
    if len(given) not in (0, 1, rank):
        raise ValueError(f"scale_factor must be one number or {rank} of them, not {value!r}")
    if not all(0 < factor < math.inf for factor in given):
        raise ValueError(f"scale_factor must be positive and finite, not {value!r}")
    return tuple(map(float, given * rank if len(given) == 1 else given))
