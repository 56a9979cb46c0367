"""The pooling problems. A forward op and its backward share one."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from autotune import FLOATS, Signature, Tensor, layout_field, per_axis
from autotune.plugins.common.slices import normalise_pitch
from autotune.plugins.pool.geometry import AdaptiveAxis, Axis, SlidingAxis

_INT_LIMIT = 2**31


@dataclass(frozen=True, kw_only=True)
class Pool:
    """A channels-last input of shape `(batch, *size, channels)`."""

    batch: int
    size: tuple[int, ...]
    channels: int
    dtype: str = "float32"
    x_pitch: int = layout_field(0)
    """The elements from pixel to pixel, if a forward pass reads a slice of channels."""
    y_pitch: int = layout_field(0)

    is_max: ClassVar[bool] = False

    if TYPE_CHECKING:

        @property
        def axes(self) -> tuple[Axis, ...]: ...

    def __post_init__(self) -> None:
        if self.dtype not in FLOATS:
            raise TypeError(f"dtype must be one of {', '.join(FLOATS)}, not {self.dtype}")
        if not 1 <= len(self.size) <= 3:
            raise ValueError(f"size must have 1 to 3 axes, not {len(self.size)}")
        per_axis("batch", self.batch, 1, least=0)
        per_axis("channels", self.channels, 1, least=0)
        self._spread("size")
        if self.is_max and math.prod(self.size) >= _INT_LIMIT:
            raise ValueError(f"a plane of size {self.size} is too large for int32 indices")

    @property
    def input(self) -> Tensor:
        return Tensor((self.batch, *self.size, self.channels), self.dtype)

    @property
    def output(self) -> Tensor:
        return Tensor(
            (self.batch, *(axis.outputs for axis in self.axes), self.channels), self.dtype
        )

    @property
    def indices(self) -> Tensor:
        return Tensor(self.output.shape, "int32")

    @property
    def writes_indices(self) -> bool:
        return False

    @property
    def counts_padding(self) -> bool:
        return False

    @property
    def fixed_divisor(self) -> int | None:
        return None

    @property
    def taps(self) -> int:
        """The largest number of taps in any window."""
        return math.prod(axis.most_taps for axis in self.axes)

    def _normalise_pitches(self) -> None:
        """The output's shape is known only once the window has been checked."""
        normalise_pitch(self, "x_pitch", self.input)
        normalise_pitch(self, "y_pitch", self.output)

    def _spread(self, name: str, least: int = 1) -> None:
        """Give a field one value for each axis, so that equal problems have equal keys."""
        object.__setattr__(self, name, per_axis(name, getattr(self, name), len(self.size), least))


@dataclass(frozen=True, kw_only=True)
class _Sliding(Pool):
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...] = ()
    """By default, the kernel size."""
    padding: tuple[int, ...] = (0,)
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._spread("kernel_size")
        if isinstance(self.stride, tuple | list) and not self.stride:
            object.__setattr__(self, "stride", self.kernel_size)
        self._spread("stride")
        self._spread("padding", least=0)
        for axis in self.axes:
            axis.validate()
            if axis.reach >= _INT_LIMIT:
                raise ValueError("size, padding, stride and window must total less than 2^31")
        self._normalise_pitches()

    @property
    def axes(self) -> tuple[SlidingAxis, ...]:
        windows = zip(self.kernel_size, self.stride, self.padding, self._dilation(), strict=True)
        return tuple(
            SlidingAxis(size, *window, ceil_mode=self.ceil_mode)
            for size, window in zip(self.size, windows, strict=True)
        )

    def _dilation(self) -> tuple[int, ...]:
        return (1,) * len(self.size)


@dataclass(frozen=True, kw_only=True)
class MaxPool(_Sliding):
    dilation: tuple[int, ...] = (1,)
    return_indices: bool = False

    is_max: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._spread("dilation")

    @property
    def writes_indices(self) -> bool:
        return self.return_indices

    def _dilation(self) -> tuple[int, ...]:
        return per_axis("dilation", self.dilation, len(self.size))


@dataclass(frozen=True, kw_only=True)
class AvgPool(_Sliding):
    count_include_pad: bool = True
    divisor_override: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.divisor_override is not None:
            (divisor,) = per_axis("divisor_override", self.divisor_override, 1, 1 - _INT_LIMIT)
            if not divisor:
                raise ValueError("divisor_override must not be zero")
            object.__setattr__(self, "divisor_override", divisor)

    @property
    def counts_padding(self) -> bool:
        return self.count_include_pad

    @property
    def fixed_divisor(self) -> int | None:
        return self.divisor_override


@dataclass(frozen=True, kw_only=True)
class AdaptiveAvgPool(Pool):
    output_size: tuple[int, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._spread("output_size")
        self._normalise_pitches()

    @property
    def axes(self) -> tuple[AdaptiveAxis, ...]:
        return tuple(map(AdaptiveAxis, self.size, self.output_size))


@dataclass(frozen=True, kw_only=True)
class AdaptiveMaxPool(AdaptiveAvgPool):
    return_indices: bool = False

    is_max: ClassVar[bool] = True

    @property
    def writes_indices(self) -> bool:
        return self.return_indices


def forward_tensors(pool: Pool) -> Signature:
    indices = {"indices": pool.indices} if pool.writes_indices else {}
    x, y = pool.input.pitched(pool.x_pitch), pool.output.pitched(pool.y_pitch)
    return Signature({"x": x}, {"y": y, **indices})


def backward_tensors(pool: Pool) -> Signature:
    if pool.x_pitch or pool.y_pitch:
        raise ValueError("a pool's gradient takes no x_pitch or y_pitch")
    indices = {"indices": pool.indices} if pool.is_max else {}
    return Signature({"grad": pool.output, **indices}, {"grad_x": pool.input})
