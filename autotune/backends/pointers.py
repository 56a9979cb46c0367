"""Holds a user's array to the type that the kernel's pointer has."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.backends.parameters import POINTER, Member, Pointee, checksum_of
from autotune.contract import DTYPES, Tensor, UsageError

# CuPy has none of these floats, so their bits come as integers. So do addresses.
_STAND_INS = {
    "bfloat16": ("uint16",),
    "float8_e4m3fn": ("uint8",),
    "float8_e5m2": ("uint8",),
    POINTER: ("uint64", "int64"),
}


@dataclass(frozen=True, kw_only=True)
class UserTensor(Tensor):
    """The buffer of an array that no plugin has chosen for its kernel."""

    element: np.dtype[Any]
    """The array's own dtype, which may be a struct."""
    offset: int = 0
    """How many bytes into the buffer the kernel's pointer points."""


def fields_of(dtype: np.dtype[Any], offset: int = 0) -> Iterator[tuple[int, np.dtype[Any]]]:
    """The offset and the dtype of each number in an element. Bare bytes are padding."""
    if dtype.fields:
        for field, start, *_ in (dtype.fields[name] for name in dtype.names or ()):
            yield from fields_of(field, offset + start)
    elif dtype.subdtype:
        for start in range(0, dtype.itemsize, dtype.base.itemsize):
            yield from fields_of(dtype.base, offset + start)
    elif dtype.type is not np.void:
        yield offset, dtype


def require_pointer_to(name: str, element: np.dtype[Any], member: Member) -> None:
    if member.dtype != POINTER:
        raise UsageError(f"it takes a {member.dtype}, but {name} is an array")
    require_elements(name, element, member.pointee, "it points to")


def require_elements(name: str, element: np.dtype[Any], pointee: Pointee | None, how: str) -> None:
    if not (pointee and pointee.size):
        return
    given = [part for _, field in fields_of(element) for part in _real_parts(field.name)]
    if pointee.dtype:
        wanted = pointee.dtype
        fits = len(set(given)) == 1 and given[0] in (wanted, *_STAND_INS.get(wanted, ()))
        # A float* may walk over structs of floats, but a float4* cannot take structs of three.
        is_struct = pointee.size != element.itemsize // len(given)
        fits = fits and not (element.names and is_struct and element.itemsize != pointee.size)
    elif pointee.alignment:  # Its members are unknown, but none is wider than that.
        wanted = f"a struct of {pointee.size} bytes"
        is_whole = element.names or element.kind == "c"
        widest = pointee.alignment if pointee.alignment > 1 else pointee.size  # It may be packed.
        fits = element.itemsize == pointee.size if is_whole else element.itemsize <= widest
    else:
        wanted = f"a struct of {pointee.size} bytes"
        addresses = [POINTER if part == "uint64" else part for part in given]
        is_alike = pointee.checksum in (checksum_of(given), checksum_of(addresses))
        fits = element == np.uint8 or (is_alike and element.itemsize == pointee.size)
    if not fits:
        cure = "convert it, or pass a view of the right dtype if its bits are meant"
        if element.names:
            cure = "give it the same fields in the same order, with align=True"
        raise UsageError(f"{how} {wanted}, but {name} has the dtype {element}: {cure}")


def _real_parts(dtype: str) -> list[str]:
    part = DTYPES[dtype].part
    return [part, part] if part else [dtype]
