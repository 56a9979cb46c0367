"""From the arguments that describe an epilogue to its arrays, its scalars and its fields."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, TypeVar

from autotune import Array, Tensor
from autotune.plugins.common.epilogue import ACTIVATIONS, Epilogue

Problem = TypeVar("Problem", bound=Epilogue)
BatchNorm = tuple[Array, Array, Array | None, Array | None, float]

WITHOUT_SCALARS = (None, *(name for name in ACTIVATIONS if name != "leaky_relu"))


def with_batch_norm(describe: Callable[..., Problem]) -> Callable[..., Problem]:
    """`describe`, with the tensors of a batch norm ahead of its arguments."""

    def describe_all(
        mean: Tensor | None,
        _: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        *rest: Any,
        **keywords: Any,
    ) -> Problem:
        return replace(
            describe(*rest, **keywords),
            batch_norm=True,
            norm_weight=weight is not None,
            norm_bias=bias is not None,
            norm_float32=mean is not None and mean.dtype == "float32",
        )

    describe_all.__module__ = describe.__module__  # A compiled graph looks for the call there.
    return describe_all


def epilogue_arguments(
    batch_norm: BatchNorm | None, activation: object, negative_slope: float
) -> tuple[Sequence[Array | None], dict[str, float]]:
    """The batch norm's tensors, if there is one, and the epilogue's run-time scalars."""
    scalars = {}
    if isinstance(activation, str) and activation.lower() == "leaky_relu":
        scalars["negative_slope"] = _number("negative_slope", negative_slope)
    if batch_norm is None:
        return (), scalars
    if not isinstance(batch_norm, tuple | list) or len(batch_norm) != 5:
        raise TypeError("batch_norm must be (mean, var, weight, bias, eps)")
    scalars["eps"] = _number("batch_norm's eps", batch_norm[4])
    if not scalars["eps"] >= 0:
        raise ValueError(f"batch_norm's eps must be at least 0, not {batch_norm[4]}")
    return batch_norm[:4], scalars


def _number(name: str, value: object) -> float:
    if not isinstance(value, float | Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    return float(value)
