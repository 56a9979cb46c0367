"""Compiles CUDA source to a shared library for the host."""

import errno
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from autotune.backends.binaries import Binary, described, search_path, translation_unit
from autotune.backends.cpu.scratch import scratch_folder
from autotune.backends.cpu.shared_memory import host_shared
from autotune.backends.cpu.unsupported import explained
from autotune.backends.headers import Header, include_tree
from autotune.contract import CompileError, Kernel, ResourceError

HOST_HEADERS = Path(__file__).with_name("include")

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

_TRACE = re.compile(r"^(\.+) (.+)\n|^Multiple include guards may.*\n(?:/(?!.*:\d+:).*\n)*", re.M)
# A quoted line of the source, or an error in the source, may use any of these words.
_MACHINE_TROUBLE = re.compile(
    r"""^(?!\s|.*:\d+:\d+:\ (?:error|note):|.*\ In\ ).*
    (?: No\ space\ left | Disk\ quota | File\ (?:size\ limit|too\ large) | Input/output\ error
      | Read-only\ file | [Oo]ut\ of\ memory | memory\ exhausted | Cannot\ allocate\ memory
      | failed\ to\ map\ segment | Resource\ temporarily | Too\ many\ open\ files
      | \b(?:Killed|Terminated|Interrupt|Hangup)\b | CPU\ time\ limit ).*""",
    re.MULTILINE | re.VERBOSE,
)
_EXHAUSTED = (errno.ENOMEM, errno.EAGAIN, errno.EMFILE, errno.ENFILE)


@dataclass(frozen=True)
class HostCompiler:
    processor: str
    """Part of the target, because code is built for this processor's instructions."""
    sanitize: bool = False

    @property
    def version(self) -> str:
        return compiler_version()

    @property
    def target(self) -> str:
        return f"{self.processor} {self._options}"

    @property
    def include_dirs(self) -> tuple[Path, ...]:
        return (HOST_HEADERS,)

    @property
    def _options(self) -> tuple[str, ...]:
        return _OPTIONS + _SANITIZERS if self.sanitize else _OPTIONS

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
            expanded = host_shared(_run(preprocess, text, folder, headers))
            _run([*options, "-x", "c++-cpp-output", "-", *_LINK, "-o", "k.so"], expanded, folder)
            return described((folder / "k.so").read_bytes(), "__autotune_kernel")


@cache
def compiler_version() -> str:
    try:
        return _run(["--version"], "").splitlines()[0]
    except (CompileError, IndexError):
        raise _unusable() from None


def _run(
    arguments: list[str], text: str, folder: Path | None = None, headers: list[Header] | None = None
) -> str:
    # Messages are recognised in English, and the compiler's own files go where they are cleaned up.
    env = {**os.environ, "LC_ALL": "C"} | ({"TMPDIR": str(folder)} if folder else {})
    try:
        done = subprocess.run(
            [*shlex.split(_command()), *arguments],
            input=text.encode(errors="replace"),
            cwd=folder,
            env=env,
            capture_output=True,
        )
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) in _EXHAUSTED:
            raise ResourceError(f"the C++ compiler cannot be started: {error}") from None
        raise _unusable() from error
    log = os.fsdecode(done.stderr)
    if headers is not None:
        headers += include_tree([(len(dots) - 1, p) for dots, p in _TRACE.findall(log) if dots])
    if not done.returncode:
        return done.stdout.decode(errors="replace")
    message = _TRACE.sub("", done.stderr.decode(errors="replace")).strip()
    if trouble := _MACHINE_TROUBLE.search(message):
        raise ResourceError(f"the C++ compiler could not finish: {trouble[0]}")
    if not 0 < done.returncode <= 128:  # A shell reports a signal as 128 and its number.
        raise ResourceError(f"the C++ compiler was killed by signal {abs(done.returncode) % 128}")
    raise CompileError(explained(message))


def _command() -> str:
    return os.environ.get("CXX", "").strip() or "c++"


def _unusable() -> ResourceError:
    return ResourceError(f"the C++ compiler {_command()!r} cannot be run; see `autotune doctor`")
