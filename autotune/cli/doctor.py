"""`autotune doctor`."""

import ctypes
import importlib.metadata
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import typer

from autotune.backends import open_backend
from autotune.cli import options
from autotune.cli.output import show, show_json
from autotune.contract import AutotuneError
from autotune.measure.buffers import uploaded
from autotune.measure.compare import Comparer
from autotune.paths import cache_dir
from autotune.registry import load_registry
from autotune.reports.tables import table

_OLDEST_FOR_CUDA_13 = 75
_CAPABILITY_ATTRIBUTES = (75, 76)  # These are the driver's numbers for the major and the minor.
_TORCH_FIXES = {
    12: "for --peers: install a CUDA 12 build of PyTorch, as its web site says; "
    "a plain `pip install torch` would replace your CUDA 12 packages with 13",
    13: "for --peers: pip install torch",
}


@dataclass(frozen=True)
class Finding:
    part: str
    ok: bool
    detail: str
    fix: str = ""


def doctor(plugin: options.Plugins = None, json: options.Json = False) -> None:
    """Say what works here, what is missing, and how to fix it."""
    cuda = _driver_cuda()
    major = 12 if cuda // 1000 == 12 or 0 < _oldest_capability() < _OLDEST_FOR_CUDA_13 else 13
    install = f'in a clone of autotune: pip install ".[cuda{major}]"'
    has_cuda_12 = any(importlib.metadata.distributions(name="cupy-cuda12x"))
    torch_fix = _TORCH_FIXES[12 if has_cuda_12 else major]
    driver_fix = "install NVIDIA's driver 550 or later; on Ubuntu: sudo ubuntu-drivers install"
    cpu = _probe("CPU", lambda: _run_kernel("cpu"), "install g++ or clang++: sudo apt install g++")
    gpu = _probe("GPU", lambda: _run_kernel("cuda:0"), install if cuda >= 12040 else driver_fix)
    cache = _probe("cache", _write_cache, "export AUTOTUNE_CACHE_DIR=<a folder you can write to>")
    findings = [
        gpu,
        cpu,
        cache,
        _probe("plugins", _load_plugins, "mend that plugin, or pip uninstall it"),
        _probe("PyTorch", lambda: importlib.metadata.version("torch"), torch_fix),
    ]
    if json:
        show_json({"findings": findings})
    else:
        rows = [
            (f.part, "ok" if f.ok else "missing", f"{f.detail}\n{f.fix}".strip()) for f in findings
        ]
        show(table(["part", "state", "details"], rows, 3))
    raise typer.Exit(int(not (cache.ok and (cpu.ok or gpu.ok))))


def _probe(part: str, attempt: Callable[[], str], fix: str) -> Finding:
    try:
        return Finding(part, True, attempt())
    except (AutotuneError, OSError, ImportError) as error:
        return Finding(part, False, str(error).removesuffix("; see `autotune doctor`"), fix)


def _driver_cuda() -> int:
    """The newest CUDA that the driver supports, or 0. This works before CuPy is installed."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value


def _oldest_capability() -> int:
    """The lowest compute capability among the GPUs, times ten, or 0 without any."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count, value = ctypes.c_int(), ctypes.c_int()
    driver.cuInit(0)
    driver.cuDeviceGetCount(ctypes.byref(count))

    def attribute(number: int, ordinal: int) -> int:
        driver.cuDeviceGetAttribute(ctypes.byref(value), number, ordinal)
        return value.value

    major, minor = _CAPABILITY_ATTRIBUTES
    gpus = range(count.value)
    return min((10 * attribute(major, gpu) + attribute(minor, gpu) for gpu in gpus), default=0)


def _run_kernel(name: str) -> str:
    backend = open_backend(name)
    versions = ", ".join(f"{tool} {version}" for tool, version in backend.versions().items())
    zeros, ones = (uploaded(backend, np.full(4, fill, np.uint64)) for fill in (0, 1))
    if Comparer(backend).identical(zeros, ones).bad != 4:
        raise AutotuneError("a test kernel gave the wrong answer")
    return f"{backend.device.name}; {versions}"


def _load_plugins() -> str:
    registry = load_registry()
    if registry.faults:
        raise AutotuneError("\n".join(f"{name}: {why}" for name, why in registry.faults.items()))
    return ", ".join(registry.families)


def _write_cache() -> str:
    cache_dir().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_dir()):
        return str(cache_dir())
