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


@dataclass(frozen=True)
class Finding:
    part: str
    ok: bool
    detail: str
    fix: str = ""


def doctor(plugin: options.Plugins = None, json: options.Json = False) -> None:
    """Say what works here, what is missing, and how to fix it."""
    cuda = _driver_cuda()
    install = f'in a clone of autotune: pip install ".[cuda{12 if cuda // 1000 == 12 else 13}]"'
    driver_fix = "install NVIDIA's driver 550 or later; on Ubuntu: sudo ubuntu-drivers install"
    cpu = _probe("CPU", lambda: _run_kernel("cpu"), "install g++ or clang++: sudo apt install g++")
    gpu = _probe("GPU", lambda: _run_kernel("cuda:0"), install if cuda >= 12040 else driver_fix)
    cache = _probe("cache", _write_cache, "export AUTOTUNE_CACHE_DIR=<a folder you can write to>")
    findings = [
        gpu,
        cpu,
        cache,
        _probe("plugins", _load_plugins, "mend that plugin, or pip uninstall it"),
        _probe(
            "PyTorch", lambda: importlib.metadata.version("torch"), "for --peers: pip install torch"
        ),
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
