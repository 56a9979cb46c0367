"""Compiled kernels, kept on disk for as long as all that went into them is unchanged."""

import contextlib
import hashlib
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import msgspec

from autotune.backends.elf import Elf
from autotune.backends.headers import (
    DESCRIPTION_HEADERS,
    Header,
    changed_since,
    contents_digest,
    include_names,
    outermost,
)
from autotune.backends.parameters import Parameter, read_parameters
from autotune.contract import CompileError, Kernel
from autotune.contract.source import CORE_HEADERS
from autotune.paths import binaries_dir
from autotune.store.files import write_atomically

_KEY_DIGITS = 40


class Binary(msgspec.Struct, frozen=True):
    """A cubin or a shared library, and the symbol to launch."""

    image: bytes
    symbol: str
    parameters: tuple[Parameter, ...]
    constants: tuple[tuple[str, int], ...]
    """The symbol and the size in bytes of each `__constant__` variable."""
    registers: int = 0
    spilled_bytes: int = 0
    shared_bytes: int = 0
    """Static shared memory. This and the two before are known only for a GPU."""


class Compiler(Protocol):
    """Picklable, so that a process that can be killed may do the compiling."""

    @property
    def identity(self) -> str:
        """The compiler's version, target and options."""

    @property
    def include_dirs(self) -> tuple[Path, ...]:
        """The folders of its own headers, which are searched after the source's."""

    def compile(
        self, kernel: Kernel, first: Sequence[str] = (), headers: list[Header] | None = None
    ) -> Binary:
        """Compile, with the headers `first` ahead of the kernel's macros.

        Every header that is read is added to `headers`, even if the kernel has an error. That
        raises `CompileError`, and trouble with the machine raises `ResourceError`.
        """


class _Stored(msgspec.Struct, frozen=True):
    binary: Binary
    headers: tuple[str, ...]
    headers_digest: str
    uses_toolkit: bool
    """Whether a header came from the compiler's own folders, which can be slow to find."""


def search_path(compiler: Compiler, kernel: Kernel, toolkit: bool = True) -> tuple[Path, ...]:
    own = (*kernel.source.include_dirs, DESCRIPTION_HEADERS)
    return own + compiler.include_dirs if toolkit else own


def translation_unit(kernel: Kernel, first: Sequence[str]) -> str:
    """The kernel's text, between the parts that make the compiler describe its parameters."""
    includes = "".join(f"#include <{path}>\n" for path in ("autotune_parameters.h", *first))
    line = '#line 1 "the name given to Source.kernel"'
    return f"{includes}{kernel.translation_unit}{line}\n__AUTOTUNE_DESCRIBE({kernel.name})"


def described(image: bytes, symbol: str, **usage: int) -> Binary:
    """The binary of an image that was compiled from `translation_unit`."""
    elf = Elf(image)
    constants = [(name, v.size) for name, v in elf.variables.items() if v.is_constant and v.size]
    return Binary(image, symbol, read_parameters(elf), tuple(constants), **usage)


def stored_binary(compiler: Compiler, kernel: Kernel) -> Binary | None:
    try:
        content = _path(compiler, kernel).read_bytes()
        checksum, stored = msgspec.msgpack.decode(content, type=tuple[int, _Stored])
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return None
    if checksum != _checksum(stored):  # Damaged code must never run.
        return None
    digest = contents_digest(stored.headers, search_path(compiler, kernel, stored.uses_toolkit))
    return stored.binary if digest == stored.headers_digest else None


def build(compiler: Compiler, kernel: Kernel) -> Binary:
    """The binary for `kernel`, compiled unless it is on disk."""
    if binary := stored_binary(compiler, kernel):
        return binary
    started = time.time_ns()
    binary, headers = _compile(compiler, kernel)
    uses_toolkit = bool(outermost(headers, compiler.include_dirs))
    folders = search_path(compiler, kernel, uses_toolkit)
    names = include_names(headers, folders)
    stored = _Stored(binary, names, contents_digest(names, folders), uses_toolkit)
    # Every kernel reads a header, so an empty list was lost. An edit may follow the read.
    if headers and not changed_since(started, headers):
        content = msgspec.msgpack.encode((_checksum(stored), stored))
        with contextlib.suppress(OSError):  # A full or read-only disk costs only a later compile.
            write_atomically(_path(compiler, kernel), content, durable=False)
    return binary


def delete_binaries() -> None:
    """Only ours: the cache may be a folder that had a `binaries` of its own."""
    for path in binaries_dir().glob("[0-9a-f]" * _KEY_DIGITS):
        path.unlink(missing_ok=True)


def _compile(compiler: Compiler, kernel: Kernel) -> tuple[Binary, list[Header]]:
    """A macro such as `size` can break a library's header, which is then read before the macros."""
    libraries = (CORE_HEADERS, *compiler.include_dirs)
    headers: list[Header] = []
    first: list[str] = []
    while True:  # A compile that fails may stop before it has reached every header.
        try:
            return compiler.compile(kernel, first, headers), headers
        except CompileError as error:
            is_clash = kernel.defines and any(f"{folder}/" in str(error) for folder in libraries)
            if not is_clash or first == (first := outermost(headers, libraries)):
                raise


def _checksum(stored: _Stored) -> int:
    return zlib.crc32(msgspec.msgpack.encode(stored))


def _path(compiler: Compiler, kernel: Kernel) -> Path:
    parts = compiler.identity, kernel.source.text, kernel.name, kernel.defines, kernel.options
    return binaries_dir() / hashlib.sha256(ascii(parts).encode()).hexdigest()[:_KEY_DIGITS]
