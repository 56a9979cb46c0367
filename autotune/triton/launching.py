"""The workers' side: compiles one specialisation of a kernel, or launches it."""

import contextlib
import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import triton
from triton.backends.nvidia.driver import CudaLauncher
from triton.runtime.cache import triton_key
from triton.runtime.errors import OutOfResources

from autotune.backends.elf import Elf
from autotune.backends.protocol import Backend
from autotune.backends.resources import Usage
from autotune.contract import CompileError, ResourceError
from autotune.functions import running
from autotune.functions.reach import is_jitted
from autotune.functions.shipping import Shipment, loaded
from autotune.runtime.background import in_background
from autotune.runtime.compile_pool import Job


def jitted_in(kernel: Any) -> Any:
    """The `triton.jit` function under a stack of decorators."""
    return kernel if is_jitted(kernel) else jitted_in(kernel.fn)


@dataclass(frozen=True)
class Compile(Job):
    """Fills Triton's cache on disk. It needs no PyTorch and no device, so it starts fast."""

    kernel: Shipment
    specialisation: Shipment
    most_shared_bytes: int
    with_launcher: bool
    """Whether to build the host's launcher too, which all configs share."""

    @property
    def key(self) -> object:  # type: ignore[override]
        return self

    def run(self) -> tuple[Usage, Hashable]:
        """What the binary takes of a GPU, and what else tells it from others."""
        source, arguments, target, options = self.specialisation.load()
        try:
            compiled = triton.compile(source(loaded(self.kernel), *arguments), target, options)
        except OSError as error:
            raise ResourceError(f"Triton cannot compile: {error}") from None
        except Exception as error:
            raise CompileError(str(error).strip() or type(error).__name__) from None
        facts = compiled.metadata
        if self.with_launcher:
            with contextlib.suppress(Exception):  # The launch will say why, if it matters.
                CudaLauncher(compiled.src, facts)
        if facts.shared > self.most_shared_bytes:
            shortage = OutOfResources(facts.shared, self.most_shared_bytes, "shared memory")
            raise CompileError(str(shortage))
        # As Triton does, this counts all of a thread's local memory as spilled.
        registers, stack_bytes = Elf(compiled.kernel).registers_and_stack_bytes()
        usage = Usage(32 * facts.num_warps, registers, stack_bytes, facts.shared)
        return usage, (hashlib.sha256(compiled.kernel).digest(), facts.num_ctas)


def prepare(backend: Backend) -> None:
    if backend.device.is_gpu:
        in_background(triton_key)  # It hashes the whole compiler.
    running.prepare(["torch"], backend)
    triton.set_allocator(lambda size, alignment, stream: _scratch(size, backend))


def launch(kernel: Any, arguments: Mapping[str, Any], settings: tuple[Any, ...]) -> None:
    grid, pre_hook, keywords = settings
    named = {**arguments, **keywords}
    if pre_hook:
        pre_hook(named)
    kernel.run(grid=grid, warmup=False, **named)


def _scratch(size: int, backend: Backend) -> Any:
    import torch

    return torch.empty(size, dtype=torch.uint8, device=backend.name)
