"""Compiles CUDA source to a shared library for the host."""

import hashlib
import os
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from autotune.backends.binaries import Binary
from autotune.backends.cpu.shared_memory import host_shared
from autotune.backends.cpu.unsupported import explained
from autotune.contract import CompileError, DeviceError, Kernel

HOST_HEADERS = Path(__file__).with_name("include")

_OPTIONS = (
    "-std=c++17",
    "-O2",
    "-march=native",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-exceptions",
    "-fno-strict-aliasing",  # CUDA code reinterprets memory freely
    "-fno-math-errno",
    "-ffp-contract=off",  # so that rounding does not depend on how a loop was unrolled
    "-fmax-errors=5",
    "-w",
)
# Sanitized kernels run on small problems, where compiling takes longer than running.
_SANITIZERS = ("-fsanitize=bounds,alignment", "-fno-sanitize-recover=all", "-Og")


@dataclass(frozen=True)
class HostCompiler:
    processor: str
    """Part of the identity, because code is built for this processor's instructions."""
    sanitize: bool = False

    @property
    def identity(self) -> str:
        return f"{compiler_version()} {self.processor} {self._options} {_headers_digest()}"

    @property
    def _options(self) -> tuple[str, ...]:
        return _OPTIONS + _SANITIZERS if self.sanitize else _OPTIONS

    def compile(self, kernel: Kernel) -> Binary:
        folders = (*kernel.source.include_dirs, HOST_HEADERS)
        includes = [f"-I{folder}" for folder in folders]
        export = f'#line 1 "the name given to Source.kernel"\nAUTOTUNE_EXPORT({kernel.name})\n'
        text = f"#include <cuda_host.h>\n{kernel.translation_unit}{export}"
        # In an empty folder, so that no header is found in the user's working directory.
        with tempfile.TemporaryDirectory(prefix="autotune-") as folder:
            # Shared memory is rewritten after preprocessing, which reaches headers and macros.
            expanded = _run([*self._options, *includes, "-E", "-x", "c++", "-"], text, folder)
            library = Path(folder, "kernel.so")
            link = ["-shared", "-pthread", "-o", str(library)]
            _run(
                [*self._options, "-x", "c++-cpp-output", "-", *link], host_shared(expanded), folder
            )
            return Binary(library.read_bytes(), "autotune_kernel", ())


@cache
def compiler_version() -> str:
    try:
        return _run(["--version"], "").splitlines()[0]
    except (CompileError, IndexError):
        raise _unusable() from None


def _run(arguments: list[str], text: str, folder: str | None = None) -> str:
    try:
        done = subprocess.run(
            [*shlex.split(_command()), *arguments],
            input=text,
            cwd=folder,
            env={**os.environ, "LC_ALL": "C"},  # for messages that can be recognised
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except (OSError, ValueError) as error:
        raise _unusable() from error
    if done.returncode:
        raise CompileError(explained(done.stderr.strip()))
    return done.stdout


def _command() -> str:
    return os.environ.get("CXX", "").strip() or "c++"


def _unusable() -> DeviceError:
    return DeviceError(f"the C++ compiler {_command()!r} cannot be run; see `autotune doctor`")


@cache
def _headers_digest() -> str:
    headers = sorted(path for path in HOST_HEADERS.rglob("*") if path.is_file())
    return hashlib.sha256(b"".join(header.read_bytes() for header in headers)).hexdigest()
