"""From a call's arrays and options to its problem, for any number of spatial axes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from autotune import FLOATS, Tensor, dispatcher, per_axis
from autotune.plugins.common.calls import with_batch_norm
from autotune.plugins.common.epilogue import NORM_TENSORS
from autotune.plugins.common.slices import out_pitch, pitch_of
from autotune.plugins.conv import ops
from autotune.plugins.conv.problems import DataGradient, Forward, WeightGradient, WithPrologue
from autotune.plugins.conv.transposed import Transposed

_HINT = "; PyTorch's order would fit, so move axis 1 of {} to the end"
_ARRAYS = "x", "weight", "bias", "residual"
_FACTORS = "gate", "input_scale", "input_shift"


def _forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    rank: int,
    activation: str | None,
    residual_last: bool,
    groups: int,
    *options: Any,
    out: Tensor | None = None,
) -> Forward:
    batch, size, channels = _image("x", x, rank)
    out_channels, kernel_size, group_inputs = _filters(weight, rank)
    (groups,) = per_axis("groups", groups, 1)
    if channels % groups == 0 and channels != group_inputs * groups:
        raise ValueError(
            f"x has {channels} channels, but weight of shape {weight.shape} with groups={groups} "
            f"takes {group_inputs * groups}{_order_hint(x, weight, groups)}"
        )
    return Forward(
        batch=batch,
        size=size,
        in_channels=channels,
        out_channels=out_channels,
        groups=groups,
        bias=bias is not None,
        residual=residual is not None,
        activation=activation,
        residual_last=bool(residual_last),
        x_pitch=pitch_of(x),
        broadcast_residual=residual is not None and residual.shape[1:-1] == (1,) * rank,
        **_pitches(residual, out, out_channels, x.dtype),
        **_window(x, kernel_size, *options),
    )


def _with_prologue(
    gate: Tensor | None, _scale: Tensor | None, _shift: Tensor | None, *rest: Any, **out: Any
) -> WithPrologue:
    """The arguments of `_forward` follow the factors, and the input's activation comes last."""
    plain = _forward(*rest[:-1], **out)
    return WithPrologue(**vars(plain), gated=gate is not None, input_activation=rest[-1])


def _transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    rank: int,
    activation: str | None,
    residual_last: bool,
    groups: int,
    output_padding: Any,
    stride: Any,
    padding: Any,
    *options: Any,
    out: Tensor | None = None,
) -> Transposed:
    batch, size, channels = _image("x", x, rank)
    form = f"(in, {_axes(rank)}, out / groups)"
    in_channels, kernel_size, group_outputs = _parts("weight", weight, rank, form)
    (groups,) = per_axis("groups", groups, 1)
    if channels != in_channels:
        raise ValueError(
            f"x has {channels} channels, but weight of shape {weight.shape} takes {in_channels}"
            + (_HINT.format("x") if x.shape[1] == in_channels else "")
        )
    return Transposed(
        batch=batch,
        size=size,
        in_channels=channels,
        out_channels=group_outputs * groups,
        output_padding=output_padding,
        groups=groups,
        bias=bias is not None,
        residual=residual is not None,
        activation=activation,
        residual_last=bool(residual_last),
        **_pitches(residual, out, group_outputs * groups, x.dtype),
        **_window(x, kernel_size, stride, per_axis("padding", padding, rank, 0), *options),
    )


# A call without a batch norm has a dispatcher of its own, which inspects four arrays fewer.
_forward_call = partial(dispatcher, ops.FORWARD, strided=("x", "residual", "out"))
_transposed_call = partial(dispatcher, ops.TRANSPOSED, strided=("residual", "out"))
forward = _forward_call(*_ARRAYS, differentiable="autotune.torch.conv2d")(_forward)
forward_with_norm = _forward_call(*NORM_TENSORS, *_ARRAYS)(with_batch_norm(_forward))
_prologue_call = partial(dispatcher, ops.WITH_PROLOGUE, strided=("x", "residual", "out"))
with_prologue = _prologue_call(*_FACTORS, *_ARRAYS)(_with_prologue)
with_prologue_and_norm = _prologue_call(*NORM_TENSORS, *_FACTORS, *_ARRAYS)(
    with_batch_norm(_with_prologue)
)
transposed = _transposed_call(*_ARRAYS)(_transposed)
transposed_with_norm = _transposed_call(*NORM_TENSORS, *_ARRAYS)(with_batch_norm(_transposed))


@dispatcher(ops.DATA_GRADIENT, "grad", "weight")
def data_gradient(
    grad: Tensor, weight: Tensor, rank: int, input_size: Any, groups: int, *options: Any
) -> DataGradient:
    batch, grad_size, _ = _image("grad", grad, rank)
    out_channels, kernel_size, group_inputs = _filters(weight, rank)
    (groups,) = per_axis("groups", groups, 1)

    def problem(kernel_size: tuple[int, ...]) -> DataGradient:
        return DataGradient(
            batch=batch,
            size=per_axis("input_size", input_size, rank),
            in_channels=group_inputs * groups,
            out_channels=out_channels,
            groups=groups,
            **_window(grad, kernel_size, *options),
        )

    def fits(kernel_size: tuple[int, ...]) -> bool:
        try:
            return problem(kernel_size).out_size == grad_size
        except ValueError:
            return False

    if not fits(kernel_size) and fits(weight.shape[2:]):
        raise ValueError(
            f"weight of shape {weight.shape} does not suit grad and input_size"
            + _HINT.format("weight")
        )
    return problem(kernel_size)


@dispatcher(ops.WEIGHT_GRADIENT, "x", "grad", strided=("x",))
def weight_gradient(
    x: Tensor, grad: Tensor, rank: int, kernel_size: Any, groups: int, *options: Any
) -> WeightGradient:
    batch, size, channels = _image("x", x, rank)
    return WeightGradient(
        batch=batch,
        size=size,
        in_channels=channels,
        out_channels=_image("grad", grad, rank)[2],
        groups=groups,
        x_pitch=pitch_of(x),
        **_window(x, per_axis("kernel_size", kernel_size, rank), *options),
    )


def _pitches(
    residual: Tensor | None, out: Tensor | None, channels: int, dtype: str
) -> dict[str, Any]:
    given = {"residual_pitch": residual, "y_pitch": out}
    return {field: out_pitch(x, channels, dtype) for field, x in given.items()}


def _axes(rank: int) -> str:
    return ", ".join(("length",) if rank == 1 else ("depth", "height", "width")[-rank:])


def _parts(
    name: str, tensor: Tensor | None, rank: int, form: str
) -> tuple[int, tuple[int, ...], int]:
    if tensor is None:
        raise TypeError(f"{name} must be an array, not None")
    if tensor.dtype not in FLOATS:
        raise TypeError(f"{name} must have dtype {', '.join(FLOATS)}, not {tensor.dtype}")
    if len(tensor.shape) != rank + 2:
        raise ValueError(f"{name} must have shape {form}, not {tensor.shape}")
    size = per_axis(f"{name}'s spatial size", tensor.shape[1:-1], rank)
    return tensor.shape[0], size, tensor.shape[-1]


def _image(name: str, tensor: Tensor, rank: int) -> tuple[int, tuple[int, ...], int]:
    return _parts(name, tensor, rank, f"(batch, {_axes(rank)}, channels)")


def _filters(weight: Tensor, rank: int) -> tuple[int, tuple[int, ...], int]:
    return _parts("weight", weight, rank, f"(out, {_axes(rank)}, in / groups)")


def _order_hint(x: Tensor, weight: Tensor, groups: int) -> str:
    """Names the arrays that would fit if they had their channels second, as PyTorch's do."""
    for x_axis, weight_axis, names in ((-1, 1, "weight"), (1, -1, "x"), (1, 1, "x and weight")):
        if x.shape[x_axis] == weight.shape[weight_axis] * groups:
            return _HINT.format(names)
    return ""


def _window(
    first: Tensor,
    kernel_size: tuple[int, ...],
    stride: Any,
    padding: Any,
    dilation: Any,
    allow_tf32: bool,
) -> dict[str, Any]:
    fields = {
        "kernel_size": kernel_size,
        "stride": stride,
        "dilation": dilation,
        "dtype": "tf32" if allow_tf32 and first.dtype == "float32" else first.dtype,
    }
    if isinstance(padding, str):
        padding = _named_padding(padding, kernel_size, stride, dilation)
    if not (isinstance(padding, Sequence) and any(isinstance(x, Sequence) for x in padding)):
        return fields | {"padding": padding}
    pairs = [per_axis("each axis's padding", pair, 2, 0) for pair in padding]
    ends = [after - before for before, after in pairs]
    return fields | {"padding": [before for before, _ in pairs], "end_padding": ends}


def _named_padding(name: str, kernel_size: tuple[int, ...], stride: Any, dilation: Any) -> Any:
    if name.lower() == "valid":
        return 0
    if name.lower() != "same":
        raise ValueError(f"padding must be 'same', 'valid' or a size, not {name!r}")
    rank = len(kernel_size)
    if max(per_axis("stride", stride, rank)) > 1:
        raise ValueError(f"padding='same' needs a stride of 1, not {stride!r}")
    dilations = per_axis("dilation", dilation, rank)
    totals = [d * (k - 1) for k, d in zip(kernel_size, dilations, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]
