"""Compiles kernels to cubins with NVRTC."""

import ctypes
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from cuda import bindings, pathfinder
from cuda.bindings import nvrtc

from autotune.backends.binaries import Binary, Compiler, search_path, translation_unit
from autotune.backends.cuda.nvcc import Nvcc
from autotune.backends.cuda.ptxas import architecture, reported
from autotune.backends.headers import Header, include_tree
from autotune.backends.host_code import host_part
from autotune.contract import CompileError, DeviceError, Kernel, ResourceError

_STANDARD_LIBRARY = Path(__file__).with_name("include")  # It leads to libcu++.
_OPTIONS = ("--std=c++17", "--device-as-default-execution-space", "--ptxas-options=-v")
_MACHINE_TROUBLE = re.compile(
    r"^(?:.*[Cc]atastrophic error|LLVM ERROR|ptxas fatal|nvrtc: error)\s*:.*"
    r"(?:[Oo]ut of memory|[Mm]emory allocation|allocate memory|No space left|Too many open).*",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Nvrtc:
    capability: int
    uses_stand_ins = True

    @property
    def version(self) -> str:
        return nvrtc_version()

    @property
    def target(self) -> str:
        # A driver loads the cubins of any NVRTC of its major version, which the bindings share.
        return f"CUDA {bindings.__version__.partition('.')[0]} sm_{self.capability} {_OPTIONS}"

    @property
    def include_dirs(self) -> tuple[Path, ...]:
        return _STANDARD_LIBRARY, *toolkit_headers()

    @property
    def _architecture(self) -> str:
        if self.capability not in (known := _capabilities()):
            if self.capability > max(known):
                cure = 'install a newer one: pip install --upgrade "cuda-toolkit[nvrtc]"'
            elif 50 <= self.capability < min(known):
                cure = "CUDA 12 can: in a new environment, install autotune's cuda12 extra"
            else:
                cure = f"it knows {', '.join(f'sm_{each}' for each in known)}"
            raise DeviceError(
                f"NVRTC {nvrtc_version()} cannot compile for sm_{self.capability}; {cure}"
            )
        return architecture(self.capability)

    def suited_to(self, kernel: Kernel) -> Compiler:
        return Nvcc(self.capability) if kernel.compiler == "nvcc" else self

    def compile(
        self, kernel: Kernel, first: Sequence[str] = (), headers: list[Header] | None = None
    ) -> Binary:
        includes = (f"-I{folder}" for folder in search_path(self, kernel))
        options = [*_OPTIONS, f"-arch={self._architecture}", *includes, *kernel.options]
        if any(re.match("--?std=", option) for option in kernel.options):
            options.remove("--std=c++17")
        if tuple(map(int, nvrtc_version().split("."))) >= (12, 9):
            options.append("--no-cache")  # A hit in NVRTC's own cache has no register report.
        text, name = f"{translation_unit(kernel, first)}\n".encode(), kernel.name.encode()
        program = _call(nvrtc.nvrtcCreateProgram, text, bytes(kernel.source.path), 0, [], [])
        try:
            _call(nvrtc.nvrtcAddNameExpression, program, name)
            report = _compile(program, options, [] if headers is None else headers)
            symbol = _call(nvrtc.nvrtcGetLoweredName, program, name).decode()
            image = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
            ptx = _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        except CompileError as error:
            if part := host_part(kernel, str(error)):
                advice = f'error: NVRTC cannot compile {part}, so pass compiler="nvcc"'
                raise CompileError(f"{advice}\n{error}") from None
            raise
        except MemoryError:
            raise ResourceError("NVRTC ran out of memory") from None
        finally:
            nvrtc.nvrtcDestroyProgram(program)
        return reported(kernel, image, symbol, report, ptx.decode(errors="replace"))


def _compile(program: object, options: list[str], headers: list[Header]) -> str:
    """The compiler's log. NVRTC has no option that lists headers, but its front end has."""
    try:
        # A full disk cannot cut this file short. Many builds of Python lack `os.memfd_create`.
        with os.fdopen(ctypes.CDLL(None).memfd_create(b"headers", 0), "rb") as trace:
            listing = ["-Xcudafe=-H", f"-Xcudafe=--error_output=/proc/self/fd/{trace.fileno()}"]
            encoded = list(map(os.fsencode, options + listing))
            (status,) = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
            lines = re.findall(r"^( *)(/.*)", os.fsdecode(trace.read()), re.MULTILINE)
    except (OSError, ValueError):
        raise ResourceError("NVRTC cannot be started: too many files are open") from None
    headers += include_tree([(len(indent), path) for indent, path in lines])
    log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
    report = log.decode(errors="replace").replace("\0", "").strip()
    _require_success(status, report or status.name)
    return report


@cache
def nvrtc_version() -> str:
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except (RuntimeError, pathfinder.DynamicLibNotFoundError) as error:
        raise ResourceError("NVRTC is not installed; see `autotune doctor`") from error
    return f"{major}.{minor}"


@cache
def _capabilities() -> list[int]:
    nvrtc_version()  # It has the clearer error for a missing library.
    return sorted(_call(nvrtc.nvrtcGetSupportedArchs))


@cache
def toolkit_headers() -> tuple[Path, ...]:
    """The folders of cuda_fp16.h, CUB and the like. The built-in kernels need none of them."""
    found = (pathfinder.find_nvidia_header_directory(name) for name in ("cudart", "cccl"))
    folders = [Path(folder) for folder in found if folder]
    # CUDA 12's wheels each have a folder, and the parts of mma.h are in nvcc's.
    folders += [folder.parent.parent / "cuda_nvcc" / "include" for folder in folders]
    return tuple(dict.fromkeys(filter(Path.is_dir, folders)))


def _call(function: Any, *args: object) -> Any:
    status, *results = function(*args)
    _require_success(status, f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


def _require_success(status: Any, message: str) -> None:
    if status == nvrtc.nvrtcResult.NVRTC_SUCCESS:
        return
    if status == nvrtc.nvrtcResult.NVRTC_ERROR_OUT_OF_MEMORY or _MACHINE_TROUBLE.search(message):
        raise ResourceError(f"NVRTC could not finish: {message}")
    raise CompileError(message)


def _fetch(program: object, get_size: Any, get: Any) -> bytes:
    buffer = bytearray(_call(get_size, program))
    _call(get, program, buffer)
    return bytes(buffer)
