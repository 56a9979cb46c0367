"""Compiled kernels, kept on disk under a hash of all that went into them."""

import contextlib
import hashlib
import zlib
from pathlib import Path
from typing import Protocol

import msgspec

from autotune.contract import CompileError, Kernel
from autotune.paths import binaries_dir
from autotune.store.files import write_atomically

_KEY_DIGITS = 40


class Binary(msgspec.Struct, frozen=True):
    """A cubin or a shared library, and the symbol to launch."""

    image: bytes
    symbol: str
    parameter_bytes: tuple[int, ...]
    """The size of each of a cubin's parameters. A shared library carries its own."""
    registers: int = 0
    spilled_bytes: int = 0


class Compiler(Protocol):
    """Picklable, so that a process that can be killed may do the compiling."""

    @property
    def identity(self) -> str:
        """The compiler's version, target and options."""

    def compile(self, kernel: Kernel) -> Binary:
        """Compile, or raise `CompileError`."""


def stored_binary(compiler: Compiler, kernel: Kernel) -> Binary | None:
    try:
        content = _path(compiler, kernel).read_bytes()
        checksum, binary = msgspec.msgpack.decode(content, type=tuple[int, Binary])
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return None
    return binary if checksum == _checksum(binary) else None  # damaged code must never run


def build(compiler: Compiler, kernel: Kernel) -> Binary:
    """The binary for `kernel`, compiled unless it is on disk."""
    if binary := stored_binary(compiler, kernel):
        return binary
    binary = compiler.compile(kernel)
    if kernel.source.fresh_digest() != kernel.source.digest:  # or it would be kept as the old code
        raise CompileError(f"a header of {kernel.source.path} has changed: restart the program")
    content = msgspec.msgpack.encode((_checksum(binary), binary))
    with contextlib.suppress(OSError):  # a full or read-only disk costs only a later compile
        write_atomically(_path(compiler, kernel), content, durable=False)
    return binary


def delete_binaries() -> None:
    """Only ours: the cache may be a folder that had a `binaries` of its own."""
    for path in binaries_dir().glob("[0-9a-f]" * _KEY_DIGITS):
        path.unlink(missing_ok=True)


def _checksum(binary: Binary) -> int:
    return zlib.crc32(msgspec.msgpack.encode(binary))


def _path(compiler: Compiler, kernel: Kernel) -> Path:
    key = hashlib.sha256(f"{compiler.identity}\0{kernel.identity}".encode()).hexdigest()
    return binaries_dir() / key[:_KEY_DIGITS]
