"""The problems of batch norm and of group norm, in each direction, and their tensors."""

import math
from dataclasses import dataclass

import numpy as np

from autotune import FLOATS, Signature, Tensor, layout_field, numpy_dtype, per_axis
from autotune.plugins.common.slices import normalise_pitch

MASKABLE = ("relu", "relu6", "leaky_relu")
"""The activations whose derivative takes two values, and so fits in a bit."""
ACTIVATIONS = (*MASKABLE, "hardswish", "sigmoid", "silu", "gelu", "mish")

_MOST_VALUES = 2**31 - 2**24  # This leaves room for a step that runs past the end.


@dataclass(frozen=True, kw_only=True)
class Norm:
    """A norm of an input `(batch, *size, channels)`."""

    batch: int = 1
    size: tuple[int, ...] = ()
    channels: int
    dtype: str = "float32"
    weight: bool = True
    bias: bool = True
    narrow_parameters: bool = False
    """Whether 16-bit data has parameters and running statistics of its dtype, and not float32."""
    activation: str | None = None
    residual: bool = False
    mask: bool = False
    x_pitch: int = layout_field(0)
    """The elements from row to row, if x is a slice of a wider array's channels."""

    training = True  # Only a batch norm makes this a field.

    def __post_init__(self) -> None:
        if self.dtype not in FLOATS:
            raise TypeError(f"dtype must be one of {', '.join(FLOATS)}, not {self.dtype}")
        self._set("batch", *per_axis("batch", self.batch, 1, least=0))
        self._set("channels", *per_axis("channels", self.channels, 1))
        self._set("size", per_axis("size", self.size, len(self.size), 0) if self.size else ())
        self._set("narrow_parameters", self.narrow_parameters and self.data.itemsize == 2)
        if isinstance(self.activation, str):
            self._set("activation", self.activation.lower())
        if self.activation not in (None, *ACTIVATIONS):
            known = ", ".join(ACTIVATIONS)
            raise ValueError(f"activation must be None or one of {known}, not {self.activation!r}")
        if self.mask and self.activation not in MASKABLE:
            raise ValueError(f"a mask is for {', '.join(MASKABLE)}, not {self.activation}")
        normalise_pitch(self, "x_pitch", self.data)

    def _set(self, field: str, value: object) -> None:
        """Equal problems must have equal fields, which are their key in the cache."""
        object.__setattr__(self, field, value)

    @property
    def samples(self) -> int:
        """How many matrices of `rows` by `channels` there are, each with its own statistics."""
        return 1

    @property
    def rows(self) -> int:
        return self.batch * math.prod(self.size)

    @property
    def group_width(self) -> int:
        """The neighbouring channels that share their statistics."""
        return 1

    @property
    def data(self) -> Tensor:
        return Tensor((self.batch, *self.size, self.channels), self.dtype)

    @property
    def real(self) -> str:
        """The dtype of the arithmetic."""
        return "float64" if self.dtype == "float64" else "float32"

    @property
    def statistic(self) -> Tensor:
        return Tensor((self.channels,), self.real)

    @property
    def parameter(self) -> Tensor:
        return Tensor((self.channels,), self.dtype if self.narrow_parameters else self.real)

    @property
    def vector(self) -> int:
        """The channels of one thread, and of one byte of the mask."""
        return math.gcd(self.channels, 16 // self.data.itemsize)

    @property
    def mask_bytes(self) -> Tensor:
        return Tensor((self.batch, *self.size, self.channels // self.vector), "uint8")

    def _scalars(self, **values: float | None) -> dict[str, np.generic]:
        values["negative_slope"] = 0.01 if self.activation == "leaky_relu" else None
        real = numpy_dtype(self.real).type
        return {name: real(value) for name, value in values.items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class Forward(Norm):
    statistics: bool = True
    """Whether to write the mean and the inverse deviation."""
    y_pitch: int = layout_field(0)

    running = counted = cumulative = False  # Only a batch norm makes these fields.

    def __post_init__(self) -> None:
        super().__post_init__()
        normalise_pitch(self, "y_pitch", self.data)

    @property
    def updates(self) -> bool:
        return self.training and self.running

    def tensors(self) -> Signature:
        running = _present(self.parameter, running_mean=self.running, running_var=self.running)
        count = _present(Tensor((), "int64"), num_batches_tracked=self.counted)
        inputs = {"x": self.data.pitched(self.x_pitch)} | _present(
            self.data, residual=self.residual
        )
        inputs |= _present(self.parameter, weight=self.weight, bias=self.bias)
        outputs = {"y": self.data.pitched(self.y_pitch)}
        outputs |= _present(self.statistic, mean=self.statistics, invstd=self.statistics)
        outputs |= _present(self.mask_bytes, mask=self.mask)
        momentum = 0.1 if self.updates and not self.cumulative else None
        return Signature(
            inputs | running | count,
            outputs | (running if self.training else {}) | count,
            self._scalars(eps=1e-5, momentum=momentum),
        )


@dataclass(frozen=True, kw_only=True)
class Backward(Norm):
    """Here `residual` and `mask` say which of the two is read, to differentiate the activation."""

    second_grad: bool = False
    grad_residual: bool = False
    grad_pitch: int = layout_field(0)
    """The elements from row to row, if grad is a slice, as a concatenation's gradient gives."""
    second_grad_pitch: int = layout_field(0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("second_grad_pitch", self.second_grad_pitch if self.second_grad else 0)
        normalise_pitch(self, "grad_pitch", self.data)
        normalise_pitch(self, "second_grad_pitch", self.data)
        self._set("residual", self.residual and bool(self.activation) and not self.mask)
        if self.grad_residual and self.activation and not (self.residual or self.mask):
            raise ValueError(
                f"the residual's gradient through {self.activation} needs residual or mask"
            )

    @property
    def rereads_grad_residual(self) -> bool:
        """Whether that output is exact, so the second pass needs nothing that it was made from."""
        return self.grad_residual and self.activation in (None, "relu", "relu6")

    def tensors(self) -> Signature:
        inputs = {"grad": self.data.pitched(self.grad_pitch), "x": self.data.pitched(self.x_pitch)}
        inputs |= _present(self.data.pitched(self.second_grad_pitch), second_grad=self.second_grad)
        inputs |= _present(self.data, residual=self.residual)
        inputs |= _present(self.statistic, mean=True, invstd=True)
        inputs |= _present(self.parameter, weight=self.weight, bias=self.bias)
        inputs |= _present(self.mask_bytes, mask=self.mask)
        outputs = {"grad_x": self.data, "grad_weight": self.parameter, "grad_bias": self.parameter}
        outputs |= _present(self.data, grad_residual=self.grad_residual)
        return Signature(inputs, outputs, self._scalars())


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Norm):
    """Each channel has its own statistics, over the whole batch."""

    training: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.training and self.rows == 1:
            raise ValueError(
                f"training needs more than one value for each channel, but x has {self.data}"
            )
        if self.rows > _MOST_VALUES:
            raise ValueError(f"a channel can have {_MOST_VALUES:,} values, not {self.rows:,}")


@dataclass(frozen=True, kw_only=True)
class BatchForward(Forward, BatchNorm):
    running: bool = True
    """Whether there are running statistics."""
    counted: bool = False
    """Whether to add one to `num_batches_tracked`."""
    cumulative: bool = False
    """Whether the momentum is one over that count."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.training or self.running):
            raise ValueError("running_mean and running_var must be arrays, unless in training")
        self._set("counted", self.counted and self.training)
        self._set("cumulative", self.cumulative and self.updates)
        if self.cumulative and not self.counted:
            raise ValueError("momentum=None needs num_batches_tracked")


@dataclass(frozen=True, kw_only=True)
class BatchBackward(Backward, BatchNorm):
    pass


@dataclass(frozen=True, kw_only=True)
class GroupNorm(Norm):
    """Each group of each sample has its own statistics. An instance norm's groups are channels."""

    groups: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("groups", *per_axis("groups", self.groups, 1))
        if self.channels % self.groups:
            raise ValueError(
                f"{self.groups} groups do not divide the {self.channels} channels on the last axis "
                f"of x, which has {self.data}"
            )
        if (values := self.rows * self.group_width) == 1:
            raise ValueError(f"each mean needs more than one value, but x has {self.data}")
        if values > _MOST_VALUES:
            raise ValueError(f"a group can have {_MOST_VALUES:,} values, not {values:,}")
        if (columns := self.batch * self.channels) > _MOST_VALUES:
            raise ValueError(f"batch times channels can be {_MOST_VALUES:,}, not {columns:,}")

    @property
    def samples(self) -> int:
        return self.batch

    @property
    def rows(self) -> int:
        return math.prod(self.size)

    @property
    def group_width(self) -> int:
        return self.channels // self.groups

    @property
    def statistic(self) -> Tensor:
        return Tensor((self.batch, self.groups), self.real)


@dataclass(frozen=True, kw_only=True)
class GroupForward(Forward, GroupNorm):
    pass


@dataclass(frozen=True, kw_only=True)
class GroupBackward(Backward, GroupNorm):
    pass


Problem = Forward | Backward


def _present(tensor: Tensor, **names: bool) -> dict[str, Tensor]:
    return {name: tensor for name, is_present in names.items() if is_present}
