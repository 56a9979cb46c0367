"""CUDA source, and the kernels that compile-time values make of it."""

import dataclasses
import inspect
import linecache
import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from autotune.contract.errors import CompileError
from autotune.contract.options import parse_options

CORE_HEADERS = Path(__file__).parent.parent / "include"
STANDARD_HEADERS = CORE_HEADERS / "standard"

Define = complex | str | np.generic | tuple["Define", ...]
PathLike = str | os.PathLike[str]

_C_NAME = re.compile(r"[A-Za-z_]\w*((::| )[A-Za-z_]\w*)*", re.ASCII)


@dataclass(frozen=True, init=False)
class Source:
    """A `.cu` file, which is read once. A new `Source` reads it afresh.

    It may include the headers beside it, those in `include_dirs`, and `<autotune/...>`. With
    `compiler="nvcc"` it may be a whole program, with host code.
    """

    path: Path
    _folders: tuple[Path, ...]
    compiler: str
    _inline: tuple[int, str] | None = None

    def __init__(
        self, path: PathLike, include_dirs: Iterable[PathLike] = (), *, compiler: str = "nvrtc"
    ) -> None:
        if compiler not in ("nvrtc", "nvcc"):
            raise ValueError(f"compiler must be 'nvrtc' or 'nvcc', not {compiler!r}")
        given = [include_dirs] if isinstance(include_dirs, str | os.PathLike) else include_dirs
        folders = tuple(Path(folder).expanduser().absolute() for folder in given)
        for folder in folders:
            if not folder.is_dir():
                raise ValueError(f"include_dirs has {folder}, which is not a folder")
        vars(self).update(path=Path(path).absolute(), _folders=folders, compiler=compiler)

    @classmethod
    def inline(
        cls, text: str, include_dirs: Iterable[PathLike] = (), *, compiler: str = "nvrtc"
    ) -> Self:
        """CUDA written in a Python string. Compile errors point at the caller's file and line."""
        return cls.written_at(inspect.stack(context=0)[1], text, include_dirs, compiler)

    @classmethod
    def written_at(
        cls, caller: inspect.FrameInfo, text: str, include_dirs: Iterable[PathLike], compiler: str
    ) -> Self:
        """As `inline`, for a function that was handed the text by `caller`."""
        source = cls(caller.filename, include_dirs, compiler=compiler)
        vars(source).update(_inline=(_first_line(text, caller), text))
        return source

    def reread(self) -> Self:
        """The same source, with its file and its headers as they are now."""
        source = type(self)(self.path, self._folders, compiler=self.compiler)
        vars(source).update(_inline=self._inline)
        return source

    def kernel(self, name: str, /, **defines: Define) -> "Kernel":
        """The `__global__` function `name`, compiled with each keyword as a macro.

        A tuple becomes a braced list, and a string must be the name of a type or a constant.
        """
        macros = tuple((key, macro_text(defines[key])) for key in sorted(defines))
        return Kernel(self, name, macros, compiler=self.compiler)

    @property
    def include_dirs(self) -> tuple[Path, ...]:
        """The folders that are searched for headers, in order."""
        return self.path.parent, *self._folders, CORE_HEADERS, STANDARD_HEADERS

    @property
    def first_line(self) -> int:
        return self._inline[0] if self._inline else 1

    def __getstate__(self) -> dict[str, object]:
        """The memo of its tokens takes longer to send than to make again."""
        return {name: value for name, value in vars(self).items() if name != "expansions"}

    @cached_property
    def text(self) -> str:
        return self._inline[1] if self._inline else _read(self.path)


@dataclass(frozen=True)
class Kernel:
    """One compilation of a source. Make it with `Source.kernel`."""

    source: Source
    name: str
    defines: tuple[tuple[str, str], ...]
    options: tuple[str, ...] = ()
    compiler: str = "nvrtc"
    """The source's. As a field, it is part of a plan's fingerprint."""
    variables: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    """The globals whose types the compiler is asked for, which changes no code."""

    def with_options(self, *options: str) -> Self:
        """This kernel, compiled with these options as well."""
        defines, flags = parse_options(options)
        own = dict(self.defines)
        removed = (re.sub(r"^(-U=?|--undefine-macro=)", "", flag) for flag in flags)
        for name in (*removed, *defines):
            if name in own:
                raise ValueError(f"an option in {' '.join(options)!r} overrides {name}")
        merged = tuple(sorted((own | defines).items()))
        return dataclasses.replace(self, defines=merged, options=self.options + flags)

    @property
    def identity(self) -> str:
        """A cheap key, which within one process is equal for kernels that have the same code."""
        code = self.source.path.parent, self.source._folders, self.source.text, self.variables
        return f"{hash(code):x} {self.name} {self.defines} {self.options} {self.compiler}"


def _first_line(text: str, caller: inspect.FrameInfo) -> int:
    """Where `text` starts in the caller's file, which is often not on the line of the call."""
    offset, longest = max(enumerate(text.split("\n")), key=lambda line: len(line[1].strip()))
    lines = enumerate(linecache.getlines(caller.filename), start=1)
    starts = [number - offset for number, line in lines if longest.strip() in line]
    return max(1, min(starts, key=lambda n: abs(n - caller.lineno), default=caller.lineno))


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None


def macro_text(value: Define) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple):
        return "{" + ", ".join(map(macro_text, value)) + "}"
    if isinstance(value, complex):
        return macro_text((value.real, value.imag))
    if isinstance(value, str) and not _C_NAME.fullmatch(value):
        raise ValueError(f"a compile-time string must be a C++ name, not {value!r}")
    if isinstance(value, float) and not math.isfinite(value):
        return f"({0 if math.isnan(value) else math.copysign(1, value)} / 0.0)"
    return str(int(value) if isinstance(value, bool) else value)
