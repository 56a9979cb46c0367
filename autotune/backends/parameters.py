"""A kernel's parameters, as the compiler laid them out. See include/autotune_parameters.h."""

import itertools
import struct

import msgspec
import numpy as np

from autotune.backends.elf import Elf

POINTER = "pointer"

_SMALL_FLOATS = {"B": "bfloat16", "4": "float8_e4m3fn", "5": "float8_e5m2"}


class Member(msgspec.Struct, frozen=True):
    """One number or pointer in a parameter."""

    offset: int
    dtype: str
    """A tensor dtype, or `POINTER`. An enum has its underlying type."""


class Parameter(msgspec.Struct, frozen=True):
    size: int
    members: tuple[Member, ...]
    """One for a number or a pointer. For a struct, those of its nested structs and arrays too.

    There are none if the struct is empty, or has a union, a bit-field or a class with constructors.
    """


def read_parameters(elf: Elf) -> tuple[Parameter, ...]:
    words = (word for (word,) in struct.iter_unpack("<I", elf.contents("__autotune_types")))
    samples, parameters = elf.contents("__autotune_samples"), []
    while size := next(words):
        alignment, start, count = itertools.islice(words, 3)
        codes = list(itertools.islice(words, count))
        members = _members(codes, samples[start : start + size], alignment) if codes else ()
        parameters.append(Parameter(size, members))
    return tuple(parameters)


def _members(codes: list[int], sample: bytes, alignment: int) -> tuple[Member, ...]:
    if alignment > 8 and any(chr(code & 0xFF) == "p" for code in codes):
        return ()  # Nothing shows where this pointer is.
    members, end = [], 0
    for code in codes:
        kind, size, lanes = chr(code & 0xFF), code >> 8 & 0xF, code >> 12 & 0xF
        for _ in range(lanes):
            is_marked = kind != "p"
            offset = sample.find(1, end) if is_marked else end + -end % min(size, alignment)
            span = sample[end : offset + size]
            if offset < 0 or len(span) - span.count(0) > is_marked:
                return ()  # Bit-fields share their bytes.
            members.append(Member(offset, _dtype(kind, size)))
            end = offset + size
    return tuple(members)


def _dtype(kind: str, size: int) -> str:
    return POINTER if kind in "pP" else _SMALL_FLOATS.get(kind) or np.dtype(f"{kind}{size}").name
