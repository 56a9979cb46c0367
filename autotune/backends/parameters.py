"""A kernel's parameters, as the compiler laid them out. See include/autotune_parameters.h."""

import itertools
import struct
from collections.abc import Iterable

import msgspec
import numpy as np

from autotune.backends.elf import Elf
from autotune.contract import numpy_dtype

POINTER = "pointer"

_VARIABLE = "__autotune_variable_"

_SMALL_FLOATS = {"B": "bfloat16", "4": "float8_e4m3fn", "5": "float8_e5m2"}


class Pointee(msgspec.Struct, frozen=True):
    """What a pointer points to. See include/autotune_pointers.h."""

    size: int
    """Zero for `void`, for bytes, and for a type that is incomplete or huge."""
    dtype: str | None
    """That of all its members, unless they differ."""
    checksum: int
    is_const: bool
    alignment: int = 0
    """Only a type whose members are unknown has it."""


class Member(msgspec.Struct, frozen=True, omit_defaults=True):
    """One number or pointer in a parameter."""

    offset: int
    dtype: str
    """A tensor dtype, or `POINTER`. An enum has its underlying type."""
    pointee: Pointee | None = None


class Parameter(msgspec.Struct, frozen=True):
    size: int
    members: tuple[Member, ...]
    """One for a number or a pointer. For a struct, those of its nested structs and arrays too.

    There are none if the struct is empty, or has a union, a bit-field or a class with constructors.
    """


def read_parameters(elf: Elf) -> tuple[Parameter, ...]:
    words = (word for (word,) in struct.iter_unpack("<I", elf.contents("__autotune_types")))
    samples, parameters = elf.contents("__autotune_samples"), []
    pointees = (word for (word,) in struct.iter_unpack("<Q", elf.contents("__autotune_pointees")))
    while size := next(words):
        alignment, start, count = itertools.islice(words, 3)
        codes = list(zip(itertools.islice(words, count), pointees, strict=False))
        members = _members(codes, samples[start : start + size], alignment) if codes else ()
        parameters.append(Parameter(size, members))
    return tuple(parameters)


def describing(variable: str) -> str:
    """Code that makes the compiler say what a variable holds, for `read_variables`."""
    return f"__AUTOTUNE_DESCRIBE_VARIABLE({_VARIABLE}{variable.encode().hex()}, {variable})"


def read_variables(elf: Elf) -> tuple[tuple[str, Pointee], ...]:
    labels = {x.removeprefix(_VARIABLE): x for x in elf.variables if x.startswith(_VARIABLE)}
    return tuple(
        (bytes.fromhex(name).decode(), _pointee(*struct.unpack_from("<Q", elf.contents(label))))
        for name, label in labels.items()
    )


def checksum_of(dtypes: Iterable[str]) -> int:
    """The checksum of a struct with these members."""
    kinds, checksum = {name: kind for kind, name in _SMALL_FLOATS.items()} | {POINTER: "p"}, 0
    for name in dtypes:
        dtype = numpy_dtype("uint64" if name == POINTER else name)
        checksum = (checksum * 31 + ord(kinds.get(name, dtype.kind)) + 256 * dtype.itemsize) % 65521
    return checksum


def _members(codes: list[tuple[int, int]], sample: bytes, alignment: int) -> tuple[Member, ...]:
    if alignment > 8 and any(chr(code & 0xFF) == "p" for code, _ in codes):
        return ()  # Nothing shows where this pointer is.
    members, end = [], 0
    for code, word in codes:
        kind, size, lanes = chr(code & 0xFF), code >> 8 & 0xF, code >> 12 & 0xF
        for _ in range(lanes):
            is_marked = kind != "p"
            offset = sample.find(1, end) if is_marked else end + -end % min(size, alignment)
            span = sample[end : offset + size]
            if offset < 0 or len(span) - span.count(0) > is_marked:
                return ()  # Bit-fields share their bytes.
            members.append(Member(offset, _dtype(kind, size), _pointee(word) if word else None))
            end = offset + size
    return tuple(members)


def _pointee(word: int) -> Pointee:
    common, checksum, size, rest = struct.unpack("<4H", struct.pack("<Q", word))
    dtype = _dtype(chr(common & 0xFF), common >> 8) if common else None
    return Pointee(size, dtype, checksum, bool(rest & 1), rest >> 1)


def _dtype(kind: str, size: int) -> str:
    return POINTER if kind in "pP" else _SMALL_FLOATS.get(kind) or np.dtype(f"{kind}{size}").name
