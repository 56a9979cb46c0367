"""A plan, compiled and loaded, ready to launch on any buffers."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import Binary, build
from autotune.backends.constants import bind_with_constants
from autotune.backends.protocol import Backend, Enqueue, Memory, Stream
from autotune.backends.scalars import REFUSALS, Store
from autotune.contract import AutotuneError, Plan, Signature

_Binding = tuple[list[tuple[str, Any]], list[tuple[str, Store, Store]], list[Enqueue]]
"""The slots and the scalars of one set of argument blocks, and the steps that read them."""


class Program:
    """Compiles the plan's kernels, unless their `binaries` are given."""

    def __init__(
        self,
        backend: Backend,
        plan: Plan,
        signature: Signature,
        binaries: Sequence[Binary] | None = None,
    ) -> None:
        writable = [*(signature.outputs.keys() - signature.inputs.keys()), *plan.workspace]
        if stray := set(plan.zeroed).difference(writable):
            raise AutotuneError(
                f"the plan zeroes {min(stray)!r}, but only these outputs and workspaces can start "
                f"at zero: {sorted(writable)}"
            )
        if binaries is None:
            binaries = [build(backend.compiler, kernel) for kernel in plan.kernels]
        self.plan = plan
        self._backend, self._scalars, self._zeroed = backend, signature.scalars, plan.zeroed
        self._buffers = {**signature.tensors, **plan.workspace}
        self._launches = list(zip(plan.launches, binaries, strict=True))
        self._idle = [self.bind()]

    def launch(self, values: Mapping[str, Any], stream: Stream) -> None:
        """Launch with `values`: an address for each tensor and workspace, and each scalar."""
        # Each thread borrows argument blocks of its own, which is quicker than taking a lock.
        try:
            slots, scalars, enqueues = binding = self._idle.pop()
        except IndexError:
            slots, scalars, enqueues = binding = self.bind()
        for name, slot in slots:
            slot[0] = values[name]
        for name, store_quickly, store in scalars:
            try:
                store_quickly(values[name])
                continue
            except REFUSALS:
                pass
            store(values[name])
        for enqueue in enqueues:
            enqueue(stream)
        self._idle.append(binding)

    def bind(self) -> _Binding:
        """Fresh argument blocks, for one thread at a time."""
        slots: list[tuple[str, Any]] = [(name, [0]) for name in self._zeroed]
        enqueues = [self._zeroing(slot, self._buffers[name].nbytes) for name, slot in slots]
        scalars = []
        for launch, binary in self._launches:
            if not all(launch.grid_xyz):
                continue
            if launch.constants or 0 < len(self._zeroed) == len(enqueues):
                launch = dataclasses.replace(launch, overlap=False)  # No kernel comes just before.
            block = ArgumentBlock(launch, binary.parameters, self._buffers, self._scalars)
            enqueue = self._backend.bind(binary, launch, block)
            if launch.constants:
                enqueue = bind_with_constants(self._backend, binary, launch, block, self._buffers)
            enqueues.append(enqueue)
            slots += block.slots
            scalars += block.scalars
        return slots, scalars, enqueues

    def _zeroing(self, address: list[int], nbytes: int) -> Enqueue:
        backend = self._backend
        return lambda stream: backend.fill(Memory(address[0], nbytes), 0, stream)
