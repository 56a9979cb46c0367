"""The one kind of strided array that the built-in families use in place: a slice of channels."""

from autotune import Tensor

_WIDEST_ACCESS, _MOST_PITCH = 16, 2**31 - 1


def pitch_of(tensor: Tensor | None) -> int:
    """A slice's pitch, or 0 for an array that is dense or is better copied.

    A slice whose rows allow only narrow accesses would cost a kernel more than a copy does.
    """
    if tensor is None or tensor.is_dense or not (pitch := tensor.pitch) or pitch > _MOST_PITCH:
        return 0
    sizes = pitch, tensor.shape[-1]
    return 0 if any(size * tensor.itemsize % _WIDEST_ACCESS for size in sizes) else pitch


def out_pitch(out: Tensor | tuple[Tensor, ...] | None, channels: int, dtype: str) -> int:
    """That of a call's first `out`. One of the wrong kind has none, so that its error is clear."""
    first = out[0] if isinstance(out, tuple) else out
    return (
        pitch_of(first) if first and (first.shape[-1:], first.dtype) == ((channels,), dtype) else 0
    )


def normalise_pitch(problem: object, field: str, dense: Tensor) -> None:
    """Check a new problem's pitch for that tensor, and make it 0 if a call would not keep it."""
    if pitch := getattr(problem, field):
        if type(pitch) is not int or pitch < dense.shape[-1]:
            raise ValueError(f"{field} must be 0, or an int of at least {dense.shape[-1]}")
        object.__setattr__(problem, field, pitch_of(dense.pitched(pitch)))
