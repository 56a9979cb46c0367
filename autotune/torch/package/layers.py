"""A C++ function for each distinct layer of a package, with the config that dispatch gives it."""

import math
from collections.abc import Iterator, Sequence

import torch

from autotune.backends import open_backend
from autotune.backends.binaries import build
from autotune.backends.cpu.backend import RUNTIME
from autotune.contract import WIDEST_ALIGNMENT
from autotune.cpp.launches import LaunchCode, card, kernel_definition, workspace_bytes
from autotune.cpp.text import namespace, runtime
from autotune.dispatch import prepare
from autotune.dispatch.arrays import HOST
from autotune.torch.compile.call import Call
from autotune.torch.compile.layer import await_compiles


class Layers:
    """Those on one device. `call` and `check` give statements for the model's own function."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._backend = device, open_backend(str(device))
        self._is_gpu = self._backend.device.is_gpu
        self._namespace = namespace() if self._is_gpu else f"{namespace()}::cpu"
        where = "stream, this->device_idx_" if self._is_gpu else f"::{self._namespace}::runtime"
        self._queue = f"::{self._namespace}::Queue({where})"
        self._code = LaunchCode()
        self._functions: dict[str, str] = {}
        """Each function's name, by the rest of its text."""

    def call(self, call: Call, offset: int, addresses: Sequence[str]) -> str:
        """The addresses are of the inputs and then the results. `offset` divides their offsets."""
        text = "\n  ".join(self._function(call, math.gcd(offset, WIDEST_ALIGNMENT)))
        name = self._functions.setdefault(text, f"layer{len(self._functions)}")
        arguments = self._queue, device_fields(self._device), *addresses
        return f"::{self._namespace}::{name}({', '.join(arguments)});"

    def check(self) -> str:
        return f"{self._queue}.require(::{self._namespace}::{card(self._backend.device)});"

    def source(self) -> str:
        parts = [runtime("gpu_queue.h" if self._is_gpu else "cpu_queue.h")]
        parts.append(f"namespace {self._namespace} {{\nnamespace {{")
        if not self._is_gpu:
            parts.append(kernel_definition(build(self._backend.compiler, RUNTIME), "runtime"))
        parts += self._code.kernels()
        parts += (f"AOTI_NOINLINE void {name}{text}\n}}" for text, name in self._functions.items())
        return "\n".join([*parts, "}\n}\n"])

    def _function(self, call: Call, alignment: int) -> Iterator[str]:
        await_compiles()
        ordinal = self._device.index if self._is_gpu else HOST
        prepared = prepare(call.op, call.problem, ordinal, alignment)
        program, signature = prepared.program(), prepared.signature
        names = {name: f"tensor{n}" for n, name in enumerate(call.names)}
        tensors = "".join(f", char* {name}" for name in names.values())
        yield f"(const Queue& queue, int32_t device_type, int32_t ordinal{tensors}) {{"
        # The inputs are made to fit, but a program can replace the weights with its own tensors.
        yield from (f"require_aligned({name}, {alignment});" for name in names.values())
        if program.plan.workspace:  # Each call allocates its own, so PyTorch keeps streams apart.
            yield f"Handle held = scratch({workspace_bytes(program.plan)}, device_type, ordinal);"
            yield "char* workspace = start_of(held);"
        values = {**names, **call.scalars}
        yield from self._code.plan(program.plan, program.binaries, signature, values)


def device_fields(device: torch.device) -> str:
    """The device's type and its ordinal. A package may be loaded on any GPU."""
    ordinal = "-1" if device.type == "cpu" else "this->device_idx_"
    return f"aoti_torch_device_type_{device.type}(), {ordinal}"
