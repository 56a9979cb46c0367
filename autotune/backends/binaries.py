"""Compiled kernels, kept on disk for as long as all that went into them is unchanged.

A kernel's key leaves out the compiler's version. An imported binary lies under that key, so that
it is found without a compiler. One that was compiled here lies under the key and the version.
"""

import contextlib
import hashlib
import time
import zlib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Protocol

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
from autotune.backends.macros import require_no_override, with_macros
from autotune.backends.parameters import (
    Parameter,
    Pointee,
    describing,
    read_parameters,
    read_variables,
)
from autotune.contract import CompileError, Kernel
from autotune.contract.source import CORE_HEADERS, STANDARD_HEADERS
from autotune.paths import binaries_dir
from autotune.store.files import StoreError, write_atomically, write_file
from autotune.store.includes import expansion

_KEY_DIGITS = 40
_DESCRIPTION = 4  # This goes up whenever a binary says more of its kernel.
_UNREADABLE = (OSError, msgspec.DecodeError, UnicodeDecodeError)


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
    is_cooperative: bool | msgspec.UnsetType = msgspec.UNSET
    """Whether it waits for its whole grid. Unset, it leaves the checksums of older files as is."""
    variables: tuple[tuple[str, Pointee], ...] | msgspec.UnsetType = msgspec.UNSET
    """What each of the kernel's `variables` holds."""


class Compiler(Protocol):
    """Picklable, so that a process that can be killed may do the compiling."""

    @property
    def version(self) -> str: ...

    @property
    def target(self) -> str:
        """What it compiles for, and its options. This is known even if it is not installed."""

    @property
    def include_dirs(self) -> tuple[Path, ...]:
        """The folders of its own headers, which are searched after the source's."""

    @property
    def uses_stand_ins(self) -> bool:
        """Whether it takes autotune's standard headers in place of the system's."""

    def suited_to(self, kernel: Kernel) -> "Compiler":
        """The compiler for the same device that the kernel asks for, which may be this one."""

    def compile(
        self, kernel: Kernel, first: Sequence[str] = (), headers: list[Header] | None = None
    ) -> Binary:
        """Compile, with the headers `first` ahead of the kernel's macros.

        Every header that is read is added to `headers`, even if the kernel has an error. That
        raises `CompileError`, and trouble with the machine raises `ResourceError`.
        """


class _Stored(msgspec.Struct, frozen=True):
    binary: Binary
    headers: dict[str, str]
    """The digest of the files of each name."""
    uses_toolkit: bool
    """Whether a header came from the compiler's own folders, which can be slow to find."""


def search_path(compiler: Compiler, kernel: Kernel, toolkit: bool = True) -> tuple[Path, ...]:
    unused = None if compiler.uses_stand_ins else STANDARD_HEADERS
    own = (*(each for each in kernel.source.include_dirs if each != unused), DESCRIPTION_HEADERS)
    return own + compiler.include_dirs if toolkit else own


def translation_unit(kernel: Kernel, first: Sequence[str]) -> str:
    """The kernel's text, between the parts that make the compiler describe its parameters."""
    includes = "".join(f"#include <{path}>\n" for path in ("autotune_pointers.h", *first))
    line = '#line 1 "the name given to Source.kernel"'
    describe = f"__AUTOTUNE_DESCRIBE({kernel.name}) __AUTOTUNE_DESCRIBE_POINTERS({kernel.name})"
    # A name that the source lacks is left to a clearer error than the compiler's.
    known = (x for x in kernel.variables if x.rpartition(":")[2] in expansion(kernel).tokens)
    variables = "".join(f'\n#line 1 "the names in constants="\n{describing(x)}' for x in known)
    return f"{includes}{with_macros(kernel)}{line}\n{describe}{variables}"


def described(image: bytes, symbol: str, **usage: Any) -> Binary:
    """The binary of an image that was compiled from `translation_unit`."""
    elf = Elf(image)
    constants = [(name, v.size) for name, v in elf.variables.items() if v.is_constant and v.size]
    parameters, variables = read_parameters(elf), read_variables(elf)
    return Binary(image, symbol, parameters, tuple(constants), variables=variables, **usage)


def stored_binary(compiler: Compiler, kernel: Kernel) -> Binary | None:
    stored = _find(compiler, kernel)
    return stored.binary if stored else None


def build(compiler: Compiler, kernel: Kernel) -> Binary:
    """The binary for `kernel`, compiled unless it is on disk."""
    if binary := stored_binary(compiler, kernel):
        return binary
    compiler = compiler.suited_to(kernel)
    started = time.time_ns()
    binary, headers = _compile(compiler, kernel)
    uses_toolkit = bool(outermost(headers, compiler.include_dirs))
    folders = search_path(compiler, kernel, uses_toolkit)
    names = include_names(headers, folders)
    stored = _Stored(binary, {name: contents_digest(name, folders) for name in names}, uses_toolkit)
    # Every kernel reads a header, so an empty list was lost. An edit may follow the read.
    if headers and not changed_since(started, headers):
        path = _own_path(compiler, kernel, _key(compiler, kernel))
        with contextlib.suppress(OSError):  # A full or read-only disk costs only a later compile.
            write_atomically(path, _encode(stored), durable=False)
    return binary


def portable_binary(compiler: Compiler, kernel: Kernel) -> tuple[str, bytes]:
    """The key and the file of a kernel that has been built, for `import_binary` elsewhere."""
    if not (stored := _find(compiler, kernel)):
        raise StoreError(f"the binary of {kernel.name} could not be kept in {binaries_dir()}")
    return _key(compiler.suited_to(kernel), kernel), _encode(stored)


def import_binary(key: str, content: bytes) -> None:
    write_file(binaries_dir() / key, content)


def note_binaries(compiler: Compiler, label: str, kernels: Iterable[Kernel]) -> None:
    """Keep the binaries of built kernels under a label, for a process that lacks their source."""
    with contextlib.suppress(StoreError):  # The export says what it lacks.
        binaries = dict(portable_binary(compiler, kernel) for kernel in kernels)
        write_file(_note_path(compiler, label), msgspec.msgpack.encode(binaries))


def noted_binaries(compiler: Compiler, label: str) -> dict[str, bytes]:
    try:
        content = _note_path(compiler, label).read_bytes()
        return msgspec.msgpack.decode(content, type=dict[str, bytes])
    except _UNREADABLE:
        return {}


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
            require_no_override(kernel, error)
            is_clash = kernel.defines and any(f"{folder}/" in str(error) for folder in libraries)
            if not is_clash or first == (first := outermost(headers, libraries)):
                raise


def _find(compiler: Compiler, kernel: Kernel) -> _Stored | None:
    compiler = compiler.suited_to(kernel)
    key = _key(compiler, kernel)
    imported = _read(binaries_dir() / key)
    # A machine without a compiler lacks the compiler's headers too.
    if imported and not any(_changed_headers(compiler, kernel, imported)):
        return imported
    own = _read(_own_path(compiler, kernel, key))
    return own if own and not _changed_headers(compiler, kernel, own) else None


def _changed_headers(compiler: Compiler, kernel: Kernel, stored: _Stored) -> list[str]:
    """Today's digest of each header that is not as it was, which is empty for one that is gone."""
    folders = search_path(compiler, kernel, stored.uses_toolkit)
    digest = _built_in_digest if _is_built_in(kernel.source.path) else contents_digest
    digests = ((digest(name, folders), then) for name, then in stored.headers.items())
    return [now for now, then in digests if now != then]


# A network's kernels share their headers, which like the package's modules are read only once.
_built_in_digest = cache(contents_digest)


@cache
def _is_built_in(source: Path) -> bool:
    folders = CORE_HEADERS.parent, CORE_HEADERS.with_name("plugins")
    return any(source.resolve().is_relative_to(folder.resolve()) for folder in folders)


def _read(path: Path) -> _Stored | None:
    try:
        checksum, stored = msgspec.msgpack.decode(path.read_bytes(), type=tuple[int, _Stored])
    except _UNREADABLE:
        return None
    return stored if checksum == _checksum(stored) else None  # Damaged code must never run.


def _encode(stored: _Stored) -> bytes:
    return msgspec.msgpack.encode((_checksum(stored), stored))


def _checksum(stored: _Stored) -> int:
    return zlib.crc32(msgspec.msgpack.encode(stored))


def _key(compiler: Compiler, kernel: Kernel) -> str:
    code = kernel.source.text, kernel.name, kernel.defines, kernel.options
    # No compiler lists a header that `__has_include` looked for in vain, or only looked for.
    return _hash(compiler.target, *code, *expansion(kernel).probes_found)


def _own_path(compiler: Compiler, kernel: Kernel, key: str) -> Path:
    return binaries_dir() / _hash(compiler.version, key, _DESCRIPTION, *kernel.variables)


def _note_path(compiler: Compiler, label: str) -> Path:
    return binaries_dir() / _hash(compiler.target, label)


def _hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:_KEY_DIGITS]
