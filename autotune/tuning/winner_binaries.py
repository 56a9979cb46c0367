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
from autotune.store.exports import pack
from autotune.tuning.settings import Settings
from autotune.tuning.status import entry_plan


def winner_binaries(
    backend: Backend, entries: Iterable[Entry], ops: Mapping[str, Op[Any]]
) -> dict[str, bytes]:
    """All that calls of these problems would compile, packed. What is not on disk is compiled."""
    compiler = backend.compiler
    binaries: dict[str, bytes] = {}
    kernels: list[Kernel] = [] if backend.device.is_gpu else [RUNTIME]
    for entry in entries:
        with contextlib.suppress(AutotuneError):
            if entry.op in ops:
                _, plan = entry_plan(entry, ops[entry.op], backend.device)
                kernels += plan.kernels
                continue
        if not (noted := noted_binaries(compiler, entry.source)):
            why = "tune it again" if entry.op in ops else "load its plugin, or tune it here"
            warnings.warn(f"{entry.id} is exported without binaries: {why}", stacklevel=1)
        binaries |= noted
    with CompilePool(Settings.timeout) as compilers:
        for job in [compilers.submit(compiler, kernel) for kernel in kernels]:
            job.result()
    binaries |= (portable_binary(compiler, kernel) for kernel in kernels)
    return {key: pack(content) for key, content in binaries.items()}
