"""Compiles kernels to cubins with NVRTC."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from cuda import pathfinder
from cuda.bindings import nvrtc

from autotune.backends.binaries import Binary
from autotune.contract import CompileError, DeviceError, Kernel

_OPTIONS = ("--std=c++17", "--device-as-default-execution-space", "--ptxas-options=-v")


@dataclass(frozen=True)
class Nvrtc:
    capability: int

    @property
    def identity(self) -> str:
        return f"NVRTC {nvrtc_version()} {self._target} {_OPTIONS}"

    @property
    def _target(self) -> str:
        # Hopper's own instructions, such as wgmma, need the "a" target.
        return "sm_90a" if self.capability == 90 else f"sm_{self.capability}"

    def compile(self, kernel: Kernel) -> Binary:
        folders = (*kernel.source.include_dirs, *toolkit_headers())
        options = [*_OPTIONS, f"-arch={self._target}", *(f"-I{folder}" for folder in folders)]
        if tuple(map(int, nvrtc_version().split("."))) >= (12, 9):
            options.append("--no-cache")  # a hit in NVRTC's own cache has no register report
        text, name = kernel.translation_unit.encode(), kernel.name.encode()
        program = _call(nvrtc.nvrtcCreateProgram, text, bytes(kernel.source.path), 0, [], [])
        try:
            _call(nvrtc.nvrtcAddNameExpression, program, name)
            (status,) = nvrtc.nvrtcCompileProgram(
                program, len(options), [option.encode() for option in options]
            )
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            report = log.decode(errors="replace").replace("\0", "").strip()
            if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
                raise CompileError(report or status.name)
            symbol = _call(nvrtc.nvrtcGetLoweredName, program, name).decode()
            ptx = _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).decode(errors="replace")
            return Binary(
                image=_fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
                symbol=symbol,
                parameter_bytes=_parameter_bytes(ptx, symbol),
                registers=_largest(r"Used (\d+) registers", report),
                spilled_bytes=_largest(r"(\d+) bytes spill stores", report),
            )
        finally:
            nvrtc.nvrtcDestroyProgram(program)


@cache
def nvrtc_version() -> str:
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except (RuntimeError, pathfinder.DynamicLibNotFoundError) as error:
        raise DeviceError("NVRTC is not installed; see `autotune doctor`") from error
    return f"{major}.{minor}"


@cache
def toolkit_headers() -> tuple[str, ...]:
    """The folders of cuda_fp16.h and the like. The built-in kernels need none of them."""
    found = (pathfinder.find_nvidia_header_directory(name) for name in ("cudart", "cccl"))
    return tuple(folder for folder in found if folder)


def _call(function: Any, *args: object) -> Any:
    status, *results = function(*args)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise CompileError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


def _fetch(program: object, get_size: Any, get: Any) -> bytes:
    buffer = bytearray(_call(get_size, program))
    _call(get, program, buffer)
    return bytes(buffer)


def _parameter_bytes(ptx: str, symbol: str) -> tuple[int, ...]:
    """The driver tells a kernel's last parameter only by an error, which sanitizers report."""
    declaration = ptx.partition(f".entry {symbol}(")[2].partition(")")[0]
    parameters = re.findall(r"\.param .*?\.[bfsu](\d+) [^,\[]*(?:\[(\d+)\])?", declaration)
    return tuple(int(bits) // 8 * int(count or 1) for bits, count in parameters)


def _largest(pattern: str, report: str) -> int:
    return max(map(int, re.findall(pattern, report)), default=0)
