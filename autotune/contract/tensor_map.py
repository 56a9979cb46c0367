"""Kernel arguments that describe a tensor to Hopper's tensor memory accelerator."""

from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class TensorMap:
    """An `autotune::TensorMap` over the buffer named `tensor`, for sm_90 and later.

    It must be an argument of its own, declared `const __grid_constant__`. As in the CUDA driver,
    every tuple runs from the innermost axis outwards. Reads outside `shape` give zeros.
    """

    tensor: str
    dtype: str
    """A real dtype, or `tf32` for float32 that is rounded as it is copied."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, for each axis but the innermost, which is dense."""
    box: tuple[int, ...]
    """What one copy takes along each axis; with `corners`, its channels and its pixels."""
    _: KW_ONLY
    swizzle: int = 0
    """The bytes in a row of shared memory, 32, 64 or 128, if its 16-byte parts are to be mixed."""
    steps: tuple[int, ...] = ()
    """How far a copy moves along each axis between elements. By default, one."""
    corners: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    """Makes this an im2col map. Copies walk over the pixels of each image in turn, with the first
    and the last pixel of each spatial axis moved by these offsets."""
