"""CUDA source, and the kernels that compile-time values make of it."""

import hashlib
import inspect
import linecache
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from autotune.contract.errors import CompileError

CORE_HEADERS = Path(__file__).parent.parent / "include"

Define = bool | int | float | str | tuple["Define", ...]

_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
_C_NAME = re.compile(r"[A-Za-z_]\w*((::| )[A-Za-z_]\w*)*", re.ASCII)


@dataclass(frozen=True)
class Source:
    """A `.cu` file. It may include the headers beside it and those under `<autotune/...>`."""

    path: Path
    _inline: tuple[int, str] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path).absolute())

    @classmethod
    def inline(cls, text: str) -> Self:
        """CUDA written in a Python string. Compile errors point at the caller's file and line."""
        caller = inspect.stack(context=0)[1]
        return cls(Path(caller.filename), (_first_line(text, caller), text))

    def kernel(self, name: str, /, **defines: Define) -> "Kernel":
        """The `__global__` function `name`, compiled with each keyword as a macro.

        A tuple becomes a braced list, and a string must be the name of a type or a constant.
        """
        return Kernel(self, name, tuple((key, _literal(defines[key])) for key in sorted(defines)))

    @property
    def include_dirs(self) -> tuple[Path, ...]:
        return self.path.parent, CORE_HEADERS, CORE_HEADERS / "standard"

    @cached_property
    def text(self) -> str:
        return self._inline[1] if self._inline else _read(self.path)

    @cached_property
    def digest(self) -> str:
        """A hash of the text and of every header that it reaches, wherever they are installed."""
        return self.fresh_digest()

    def fresh_digest(self) -> str:
        """`digest`, with the headers as they are on disk now."""
        texts = {self.path: self.text}
        pending = list(texts)
        while pending:
            includer = pending.pop()
            for name in _INCLUDE.findall(texts[includer]):
                places = (folder / name for folder in (includer.parent, *self.include_dirs))
                header = next((place.resolve() for place in places if place.is_file()), None)
                if header and header not in texts:
                    texts[header] = _read(header)
                    pending.append(header)
        return hashlib.sha256("\0".join(texts.values()).encode()).hexdigest()


@dataclass(frozen=True)
class Kernel:
    """One compilation of a source. Make it with `Source.kernel`."""

    source: Source
    name: str
    defines: tuple[tuple[str, str], ...]

    @property
    def identity(self) -> str:
        """Equal for two kernels exactly when they compile to the same code."""
        return f"{self.source.digest} {self.name} {self.defines}"

    @property
    def translation_unit(self) -> str:
        """The macros, then the source under its own file name and line numbers."""
        macros = "".join(f"#define {name} {value}\n" for name, value in self.defines)
        line = self.source._inline[0] if self.source._inline else 1
        path = re.sub(r'["\\\n\r\ud800-\udfff]', "_", self.source.path.as_posix())
        return f'{macros}#line {line} "{path}"\n{self.source.text}\n'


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


def _literal(value: Define) -> str:
    if isinstance(value, tuple):
        return "{" + ", ".join(map(_literal, value)) + "}"
    if isinstance(value, str) and not _C_NAME.fullmatch(value):
        raise ValueError(f"a compile-time string must be a C++ name, not {value!r}")
    return str(int(value) if isinstance(value, bool) else value)
