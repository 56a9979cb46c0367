"""A plan, compiled and loaded, ready to launch on any buffers."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import Binary, build
from autotune.backends.protocol import Backend, Enqueue, Stream
from autotune.contract import Plan, Signature


class Program:
    """Compiles the plan's kernels, unless their `binaries` are given."""

    def __init__(
        self,
        backend: Backend,
        plan: Plan,
        signature: Signature,
        binaries: Sequence[Binary] | None = None,
    ) -> None:
        if binaries is None:
            binaries = [build(backend.compiler, kernel) for kernel in plan.kernels]
        buffers = [*signature.tensors, *plan.workspace]
        self._slots: list[tuple[str, Any]] = []
        self._enqueues: list[Enqueue] = []
        self._lock = threading.Lock()
        for launch, binary in zip(plan.launches, binaries, strict=True):
            if all(launch.grid_xyz):
                block = ArgumentBlock(launch.args, buffers, signature.scalars)
                self._enqueues.append(backend.bind(binary, launch, block))
                self._slots += block.slots

    def launch(self, values: Mapping[str, Any], stream: Stream) -> None:
        """Launch with `values`: an address for each tensor and workspace, and each scalar."""
        self._lock.acquire()  # threads share the argument blocks; `with` would cost twice as much
        try:
            for name, slot in self._slots:
                slot[0] = values[name]
            for enqueue in self._enqueues:
                enqueue(stream)
        finally:
            self._lock.release()
