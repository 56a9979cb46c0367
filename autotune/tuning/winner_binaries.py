"""Gathers the compiled kernels of stored winners, for an export."""

import contextlib
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from autotune.backends.binaries import noted_binaries, portable_binary
from autotune.backends.cpu.backend import RUNTIME
from autotune.backends.protocol import Backend
from autotune.contract import AutotuneError, Kernel, Op
from autotune.runtime.compile_pool import CompilePool
from autotune.store import Entry
from autotune.tuning.settings import Settings
from autotune.tuning.status import entry_plan


def winner_binaries(
    backend: Backend, ops: Mapping[str, Op[Any]], entries: Iterable[Entry]
) -> dict[str, dict[str, bytes]]:
    """All that each entry's calls would compile, by its `source`. What is missing is compiled."""
    compiler = backend.compiler
    binaries: dict[str, dict[str, bytes]] = {}
    kernels: dict[str, list[Kernel]] = {}
    for entry in entries:
        needed = kernels.setdefault(entry.source, [] if backend.device.is_gpu else [RUNTIME])
        with contextlib.suppress(AutotuneError):
            if entry.op in ops:
                _, plan = entry_plan(entry, ops[entry.op], backend.device)
                needed += plan.kernels
                continue
        binaries[entry.source] = noted_binaries(compiler, entry.source)
        if not binaries[entry.source]:
            why = "tune it again" if entry.op in ops else "load its plugin, or tune it here"
            warnings.warn(f"{entry.id} is exported without binaries: {why}", stacklevel=1)
    with CompilePool(Settings.timeout) as compilers:
        for job in [compilers.submit(compiler, k) for each in kernels.values() for k in each]:
            job.result()
    return {
        source: binaries.get(source, {}) | dict(portable_binary(compiler, k) for k in needed)
        for source, needed in kernels.items()
    }
