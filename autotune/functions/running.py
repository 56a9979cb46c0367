"""The workers' side: calls a user's function on the evaluator's buffers."""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from autotune.backends import open_backend
from autotune.backends.protocol import Backend, Memory, Stream
from autotune.backends.resources import Resources, Usage
from autotune.contract import AutotuneError, Device, Plan, Signature, Tensor
from autotune.contract.blame import blame
from autotune.dispatch.arrays import adapter_for, find_adapter
from autotune.functions.op import RESULT
from autotune.functions.shipping import Shipment, loaded
from autotune.functions.views import array_at, arrays_in, expect_checkable, new_arrays
from autotune.kernels.buffers import POISON
from autotune.measure.candidate import Raised, Runner
from autotune.measure.checker import Checker, WrongResult
from autotune.runtime.background import in_background
from autotune.runtime.compile_pool import Job
from autotune.runtime.worker import WorkerLost

_FREED_BLOCKS = 3


def prepare(libraries: Sequence[str], backend: Backend) -> None:
    """Make this process fit to run functions. The driver starts while the libraries load."""
    starting = in_background(backend.free_bytes)
    for library in libraries:
        importlib.import_module(library)
    starting.result()
    backend.dedicate()
    if backend.device.is_gpu and (torch := sys.modules.get("torch")):
        torch.cuda.set_device(backend.name)
        torch.cuda.set_stream(torch.cuda.ExternalStream(backend.stream))


@dataclass(frozen=True)
class BuiltCall:
    """`function(arguments, settings)`, whose arrays are placed when it is launched."""

    function: Shipment
    arguments: Shipment
    settings: Shipment
    identity: Hashable
    returns: Mapping[str, Tensor] = field(default_factory=dict, compare=False)
    usage: Usage | None = None

    @property
    def plan(self) -> Plan:
        return Plan([])

    def resources(self, device: Device) -> Resources | None:
        return Resources.of(device, *self.usage) if self.usage else None

    def bind(self, backend: Backend, signature: Signature, *, timed: bool = False) -> "CallRunner":
        return (CallRunner if timed else _CheckedRunner)(self, backend)


class CallRunner:
    def __init__(self, call: BuiltCall, backend: Backend) -> None:
        self._call, self._backend = call, backend
        self._function, self._settings = loaded(call.function), call.settings.load()
        self.placed: dict[Hashable, Any] = {}
        self.returned: Any = None

    def launch(self, values: Mapping[str, Any], stream: Stream) -> None:
        if (key := (*values.values(),)) not in self.placed:
            on_gpu = self._backend.device.is_gpu
            self.placed[key] = self._call.arguments.load(
                lambda view: array_at(values[view.buffer], view, on_gpu)
            )
        self.returned = self._function(self.placed[key], self._settings)


class _CheckedRunner(CallRunner):
    def launch(self, values: Mapping[str, Any], stream: Stream) -> None:
        self.returned = None
        for tensor in self._call.returns.values():
            self._poison_free_memory(tensor)
        self._run(values, stream)
        arrays = arrays_in({RESULT: self.returned})
        for name, wanted in self._call.returns.items():
            adapter = find_adapter(arrays.get(name))
            if not adapter or adapter.tensor(arrays[name]) != wanted:
                raise WrongResult(
                    f"its {name} is not an array of {wanted}, as the first config's is"
                )
            dense = adapter.dense_copy(arrays[name])
            source = Memory(adapter.address(dense), wanted.nbytes)
            self._backend.copy(Memory(values[name], wanted.nbytes), source)
            self._backend.synchronize()

    def _poison_free_memory(self, tensor: Tensor) -> None:
        """An allocator would hand the function the block that holds the last right answer."""
        blocks = []
        is_gpu = self._backend.device.is_gpu
        for _ in range(_FREED_BLOCKS):
            blocks.append(sys.modules["cupy" if is_gpu else "numpy"].empty(tensor.nbytes, "uint8"))
            if torch := sys.modules.get("torch"):
                blocks.append(
                    torch.empty(tensor.nbytes, dtype=torch.uint8, device=self._backend.name)
                )
        for block in blocks:
            block[:] = POISON

    def _run(self, values: Mapping[str, Any], stream: Stream) -> None:
        try:
            super().launch(values, stream)
        except MemoryError:
            raise
        except Exception as error:
            self._backend.synchronize()  # After a fault this raises, and the worker is replaced.
            raise Raised(blame(error).strip()) from None


def returned_tensors(checker: Checker, runner: Runner) -> dict[str, Tensor]:
    assert isinstance(runner, CallRunner)
    checker.launch_without(runner, Plan([]), (), POISON)
    expect_checkable(RESULT, runner.returned)
    given = arrays_in({"": [*runner.placed.values()]}).values()
    arrays = new_arrays(RESULT, runner.returned, given)
    tensors = {name: adapter_for(name, array).tensor(array) for name, array in arrays.items()}
    return {name: Tensor(tuple(map(int, x.shape)), x.dtype) for name, x in tensors.items()}


class Rehearsal(Job):
    """A first call, on zeros, which leaves what it compiles in the libraries' caches on disk."""

    uses_device = True

    def __init__(
        self, call: BuiltCall, device: str, libraries: tuple[str, ...], sizes: Mapping[str, int]
    ) -> None:
        self.key, self._call, self._sizes = call, call, sizes
        self._device, self._libraries = device, libraries

    def run(self) -> None:
        with contextlib.suppress(Exception):  # The check gives the verdict, on the real data.
            backend = _prepared(self._device, self._libraries)
            buffers = {name: backend.allocate(nbytes) for name, nbytes in self._sizes.items()}
            for memory in buffers.values():
                backend.fill(memory, 0)
            addresses = {name: memory.address for name, memory in buffers.items()}
            CallRunner(self._call, backend).launch(addresses, backend.stream)
        try:
            open_backend(self._device).synchronize()
        except AutotuneError:
            os._exit(1)  # The context is of no more use, so the pool must replace this process.

    def lost(self, error: WorkerLost) -> None:
        pass


@functools.cache
def _prepared(device: str, libraries: tuple[str, ...]) -> Backend:
    prepare(libraries, backend := open_backend(device))
    return backend
