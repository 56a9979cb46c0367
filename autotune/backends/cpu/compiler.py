"""Compiles CUDA source to a shared library for the host."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from autotune.backends.binaries import Binary, described, search_path, translation_unit
from autotune.backends.command import run_compiler, unusable
from autotune.backends.cpu.shared_memory import host_shared
from autotune.backends.cpu.unsupported import explained
from autotune.backends.headers import Header
from autotune.backends.scratch import scratch_folder
from autotune.contract import CompileError, Kernel

HOST_HEADERS = Path(__file__).with_name("include")

_LABEL = "the C++ compiler"
_OPTIONS = (
    "-std=c++17",
    "-O2",
    "-march=native",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-exceptions",
    "-fno-strict-aliasing",  # CUDA code reinterprets memory freely.
    "-fno-math-errno",
    "-ffp-contract=off",  # Rounding must not depend on how a loop was unrolled.
    "-fmax-errors=5",
    "-w",
)
# Sanitized kernels run on small problems, where compiling takes longer than running.
_SANITIZERS = ("-fsanitize=bounds,alignment", "-fno-sanitize-recover=all", "-Og")
_LINK = ("-shared", "-pthread", "-Wl,-Bsymbolic")


@dataclass(frozen=True)
class HostCompiler:
    processor: str
    """Part of the target, because code is built for this processor's instructions."""
    sanitize: bool = False
    uses_stand_ins = True

    @property
    def version(self) -> str:
        return f"{compiler_version()} as {_command()}"  # `CXX` may hold options.

    @property
    def target(self) -> str:
        return f"{self.processor} {self._options}"

    @property
    def include_dirs(self) -> tuple[Path, ...]:
        return (HOST_HEADERS,)

    @property
    def _options(self) -> tuple[str, ...]:
        return _OPTIONS + _SANITIZERS if self.sanitize else _OPTIONS

    def suited_to(self, kernel: Kernel) -> Self:
        return self

    def compile(
        self, kernel: Kernel, first: Sequence[str] = (), headers: list[Header] | None = None
    ) -> Binary:
        # Of NVRTC's options, only the language standard means anything here.
        options = [*self._options, *re.findall(r"(?:^| )-?(-std=\S+)", " ".join(kernel.options))]
        includes = [f"-I{folder}" for folder in search_path(self, kernel)]
        unit = translation_unit(kernel, first)
        text = f"#include <cuda_host.h>\n{unit} __AUTOTUNE_EXPORT({kernel.name})\n"
        # The folder is empty, so that no header is found in the user's working directory.
        with scratch_folder() as folder:
            # Shared memory is rewritten after preprocessing, which reaches headers and macros.
            preprocess = [*options, *includes, "-H", "-E", "-x", "c++", "-"]
            try:
                expanded = host_shared(_run(preprocess, text, folder, headers))
                _run(
                    [*options, "-x", "c++-cpp-output", "-", *_LINK, "-o", "k.so"], expanded, folder
                )
            except CompileError as error:
                raise CompileError(explained(kernel, str(error))) from None
            return described((folder / "k.so").read_bytes(), "__autotune_kernel")


@cache
def compiler_version() -> str:
    try:
        return _run(["--version"], "").splitlines()[0]
    except (CompileError, IndexError):
        raise unusable(_LABEL, _command()) from None


def _run(
    arguments: list[str], text: str, folder: Path | None = None, headers: list[Header] | None = None
) -> str:
    try:
        command = shlex.split(_command())
    except ValueError:
        raise unusable(_LABEL, _command()) from None
    return run_compiler(_LABEL, [*command, *arguments], text, folder, headers)[0]


def _command() -> str:
    return os.environ.get("CXX", "").strip() or "c++"
