"""From a call's arrays and options to its problem."""

from typing import Any

from autotune import FLOATS, Signature, Tensor, dispatcher
from autotune.plugins.common.calls import with_batch_norm
from autotune.plugins.common.epilogue import NORM_TENSORS
from autotune.plugins.common.slices import out_pitch
from autotune.plugins.matmul import layout, ops
from autotune.plugins.matmul.problems import Matmul


def _matmul(a: Tensor, b: Tensor, *epilogue: Any, out: Tensor | None = None) -> Matmul:
    _require_operands(a=a, b=b)
    if a.shape[-1] != b.shape[-2:][0]:
        raise ValueError(
            f"a of shape {a.shape} has {a.shape[-1]} columns, "
            f"but b of shape {b.shape} has {b.shape[-2:][0]} rows"
        )
    try:
        layout.output_shape(a, b)
    except ValueError:
        raise ValueError(
            f"the batches of a and b do not broadcast: {a.shape[:-2]} and {b.shape[:-2]}"
        ) from None
    return _problem(a, b, out, *epilogue)


def _linear(x: Tensor, weight: Tensor, *epilogue: Any, out: Tensor | None = None) -> Matmul:
    _require_operands(x=x, weight=weight)
    if len(weight.shape) != 2:
        raise ValueError(f"weight must have shape (out, in), not {weight.shape}")
    if x.shape[-1] != weight.shape[1]:
        hint = "; its transpose would fit" if x.shape[-1] == weight.shape[0] else ""
        raise ValueError(
            f"x has {x.shape[-1]} features, "
            f"but weight of shape {weight.shape} takes {weight.shape[1]}{hint}"
        )
    # A copy of the weight is dense as the caller has it, and not as its transpose.
    return _problem(x, layout.transposed(layout.usable(weight)), out, *epilogue)


def _require_operands(**operands: Tensor | None) -> None:
    first = next(iter(operands))
    dtypes = {}
    for name, x in operands.items():
        if x is None:
            raise TypeError(f"{name} must be an array, not None")
        if x.dtype not in FLOATS:
            raise TypeError(f"{name} must have dtype {', '.join(FLOATS)}, not {x.dtype}")
        if not x.shape:
            raise ValueError(f"{name} must have at least one axis")
        dtypes[name] = x.dtype
        if x.dtype != dtypes[first]:
            raise TypeError(
                f"{name} must have the dtype of {first}, {dtypes[first]}, not {x.dtype}"
            )


def _problem(
    a: Tensor,
    b: Tensor,
    out: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
    residual_last: bool,
    allow_tf32: bool,
) -> Matmul:
    fields = layout.problem_fields(layout.usable(a), layout.usable(b))
    return Matmul(
        **fields,
        dtype="tf32" if allow_tf32 and a.dtype == "float32" else a.dtype,
        bias=bias is not None,
        residual=residual is not None,
        activation=activation,
        residual_last=bool(residual_last),
        residual_pitch=out_pitch(residual, fields["n"], a.dtype),
        y_pitch=out_pitch(out, fields["n"], a.dtype),
    )


def _matmul_tensors(problem: Matmul, a: Tensor, b: Tensor, **_: Tensor | None) -> Signature:
    return _as_called(problem, layout.output_shape(a, b), a=a, b=b)


def _linear_tensors(problem: Matmul, x: Tensor, weight: Tensor, **_: Tensor | None) -> Signature:
    return _as_called(problem, (*x.shape[:-1], problem.n), x=x, weight=weight)


def _as_called(problem: Matmul, shape: tuple[int, ...], **operands: Tensor) -> Signature:
    own, y = problem.tensors(), Tensor(shape, problem.stored_dtype)
    inputs = {name: layout.usable(x) for name, x in operands.items()}
    for name, x in list(own.inputs.items())[2:]:
        inputs[name] = y.pitched(problem.residual_pitch) if name == "residual" else x
    return Signature(inputs, {"y": y.pitched(problem.y_pitch)}, own.scalars)


_LINEAR_ARRAYS = "x", "weight", "bias", "residual"
_LINEAR: dict[str, Any] = {
    "strided": ("x", "weight", "residual", "out"),
    "tensors": _linear_tensors,
}

matmul = dispatcher(
    ops.MATMUL,
    "a",
    "b",
    "bias",
    "residual",
    strided=("a", "b", "residual", "out"),
    tensors=_matmul_tensors,
)(_matmul)
linear = dispatcher(ops.MATMUL, *_LINEAR_ARRAYS, **_LINEAR)(_linear)
# A call without a batch norm has a dispatcher of its own, which inspects four arrays fewer.
linear_with_norm = dispatcher(ops.MATMUL, *NORM_TENSORS, *_LINEAR_ARRAYS, **_LINEAR)(
    with_batch_norm(_linear)
)
