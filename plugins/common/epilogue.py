"""The epilogue: its fields and tensors, what epilogue.cuh needs, and its meaning."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune import Divisor, Signature, Tensor, ctype, layout_field

Values = NDArray[Any]

NORM_TENSORS = ("norm_mean", "norm_var", "norm_weight", "norm_bias")
_TANH_SCALE = math.sqrt(8 / math.pi)
# Each takes the negative slope too.
_FUNCTIONS: dict[str, Callable[[Values, Any], Any]] = {
    "relu": lambda y, _: np.maximum(y, 0),
    "relu6": lambda y, _: np.clip(y, 0, 6),
    "silu": lambda y, _: y * np.exp(-np.logaddexp(0, -y)),
    "gelu": lambda y, _: y * np.vectorize(math.erfc, [float])(-y / math.sqrt(2)) / 2,
    "gelu_tanh": lambda y, _: y * np.exp(-np.logaddexp(0, -_TANH_SCALE * (y + 0.044715 * y**3))),
    "hardswish": lambda y, _: y * np.clip(y + 3, 0, 6) / 6,
    "hardsigmoid": lambda y, _: np.clip(y + 3, 0, 6) / 6,
    "leaky_relu": lambda y, slope: np.where(y < 0, y * slope, y),
    "mish": lambda y, _: y * np.tanh(np.logaddexp(0, y)),
    "sigmoid": lambda y, _: np.exp(-np.logaddexp(0, -y)),
}
ACTIVATIONS = tuple(_FUNCTIONS)


@dataclass(frozen=True, kw_only=True)
class Epilogue:
    """`activation(batch_norm(result + bias) + residual)`, where each step is optional.

    The norm's `eps` and leaky ReLU's `negative_slope` are run-time scalars.
    """

    bias: bool = False
    residual: bool = False
    activation: str | None = None
    residual_last: bool = False
    """Whether the residual is added after the activation instead, as in Darknet's blocks."""
    batch_norm: bool = False
    norm_weight: bool = True
    norm_bias: bool = True
    norm_float32: bool = False
    """Whether the norm's tensors are float32 although the others are 16-bit floats."""
    residual_pitch: int = layout_field(0)
    """The elements from row to row, if the residual is a slice of a wider array's last axis."""
    y_pitch: int = layout_field(0)

    def normalise_epilogue(self, dtype: str) -> None:
        if not self.residual:
            object.__setattr__(self, "residual_pitch", 0)
        if not (self.residual and self.activation):
            object.__setattr__(self, "residual_last", False)
        if not self.batch_norm:
            object.__setattr__(self, "norm_weight", True)
            object.__setattr__(self, "norm_bias", True)
        if not (self.batch_norm and dtype in ("float16", "bfloat16")):
            object.__setattr__(self, "norm_float32", False)
        if self.activation is None:
            return
        if not isinstance(self.activation, str) or self.activation.lower() not in ACTIVATIONS:
            raise ValueError(
                f"activation must be one of {', '.join(ACTIVATIONS)}, not {self.activation!r}"
            )
        object.__setattr__(self, "activation", self.activation.lower())

    @property
    def epilogue_fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(Epilogue)}

    def signature(self, y: Tensor, **inputs: Tensor) -> Signature:
        """The product's two `inputs`, then the epilogue's tensors."""
        scalars: dict[str, np.generic] = {}
        real = np.float64 if y.dtype == "float64" else np.float32
        if self.bias:
            inputs["bias"] = Tensor(y.shape[-1:], y.dtype)
        if self.residual:
            inputs["residual"] = y.pitched(self.residual_pitch)
        if self.batch_norm:
            per_channel = Tensor(y.shape[-1:], "float32" if self.norm_float32 else y.dtype)
            present = True, True, self.norm_weight, self.norm_bias
            inputs |= dict.fromkeys(itertools.compress(NORM_TENSORS, present), per_channel)
            scalars["eps"] = real(1e-5)
        if self.activation == "leaky_relu":
            scalars["negative_slope"] = real(0.01)
        return Signature(inputs, {"y": y.pitched(self.y_pitch)}, scalars)

    def finished(self, y: Values, bias: Values | None = None, **given: Any) -> Values:
        """The reference: the steps on float64 sums, which it may overwrite."""
        values = {name: np.asarray(value, np.float64) for name, value in given.items()}
        if bias is not None:
            y += bias.astype(np.float64)
        if "norm_mean" in values:
            y = (y - values["norm_mean"]) / np.sqrt(values["norm_var"] + values["eps"])
            y = y * values.get("norm_weight", 1) + values.get("norm_bias", 0)
        if self.residual and not self.residual_last:
            y += values["residual"]
        if self.activation:
            y = activated(self.activation, y, values.get("negative_slope"))
        return y + values["residual"] if self.residual_last else y

    def finished_by_pytorch(self, y: Any, tensors: Mapping[str, Any]) -> Any:
        """The steps after the bias, which PyTorch's layers add, on its own tensors."""
        from torch.nn import functional

        if self.batch_norm:
            affine = tensors.get("norm_weight"), tensors.get("norm_bias")
            y = functional.batch_norm(y, tensors["norm_mean"], tensors["norm_var"], *affine)
        if self.residual and not self.residual_last:
            y += tensors["residual"]
        if self.activation:
            y = pytorch_activation(self.activation)(y)
        return y + tensors["residual"] if self.residual_last else y


def activated(name: str, y: Values, negative_slope: Any = None) -> Any:
    return _FUNCTIONS[name](y, negative_slope)


def pytorch_activation(name: str) -> Any:
    from torch.nn import functional

    if name == "gelu_tanh":
        return partial(functional.gelu, approximate="tanh")
    return getattr(functional, name)


def macros(signature: Signature, problem: object) -> dict[str, Any]:
    """The macros that choose the steps. A gradient has none of those."""
    steps = problem if isinstance(problem, Epilogue) else Epilogue()
    inputs, (written,) = signature.inputs, signature.outputs.values()
    return {
        "BIAS": "bias" in inputs,
        "RESIDUAL": "residual" in inputs,
        "SLICED_RESIDUAL": "residual" in inputs and not inputs["residual"].is_dense,
        "BROADCAST_RESIDUAL": inputs.get("residual", written).size != written.size,
        "SLICED_OUT": not written.is_dense,
        "ACTIVATION": steps.activation or "none",
        "RESIDUAL_LAST": steps.residual_last,
        "LEAKY": "negative_slope" in signature.scalars,
        "BATCH_NORM": "norm_mean" in inputs,
        "NORM_WEIGHT": "norm_weight" in inputs,
        "NORM_BIAS": "norm_bias" in inputs,
        "NORM_DTYPE": ctype(inputs.get("norm_mean", written).dtype),
    }


def arguments(signature: Signature) -> tuple[Any, ...]:
    """The members of the kernels' `Operands` that follow A and B."""

    def optional(*names: str) -> tuple[str | None, ...]:
        return tuple(name if name in signature.inputs else None for name in names)

    norm = [(*optional(*NORM_TENSORS), "eps")] if "eps" in signature.scalars else []
    slope = signature.scalars.keys() & {"negative_slope"}
    ((name, y),) = signature.outputs.items()
    residual = _residual_argument(signature.inputs.get("residual"), y)
    return *optional("bias"), residual, y.argument(name), *norm, *slope


def _residual_argument(residual: Tensor | None, y: Tensor) -> object:
    if residual is None or residual.size == y.size:
        return residual and residual.argument("residual")
    return "residual", Divisor(y.shape[-1]), Divisor(y.size // residual.size), residual.stride(0)
