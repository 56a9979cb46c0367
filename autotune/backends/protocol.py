"""What the rest of autotune needs from a device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import Binary, Compiler
from autotune.contract import Device, Launch

Stream = int
Enqueue = Callable[[Stream], None]
"""Launches one kernel with the arguments that its block holds at that moment."""

Timer = Callable[[int], list[float]]
"""Takes a number of samples, and returns the microseconds per call in each."""

Reset = Callable[[], None] | None
"""Restores the operands before each sample, outside the time."""


@dataclass(frozen=True)
class Memory:
    """Device bytes, which last as long as `owner`."""

    address: int
    nbytes: int
    owner: object

    def part(self, offset: int, nbytes: int) -> "Memory":
        return Memory(self.address + offset, nbytes, self.owner)


class Backend(Protocol):
    name: str
    """`cpu` or `cuda:N`."""
    serial: str
    """Tells this device from others of its model on the machine."""
    device: Device
    compiler: Compiler

    @property
    def stream(self) -> Stream:
        """The stream that the methods below work on."""

    def versions(self) -> dict[str, str]:
        """The tools that a measurement depends on."""

    def other_processes(self) -> int:
        """How many processes hold the device besides this one; 0 if that is unknown."""

    def total_bytes(self) -> int: ...

    def free_bytes(self) -> int: ...

    def allocate(self, nbytes: int) -> Memory:
        """Uninitialised memory, aligned to 16 bytes at least."""

    def fill(self, memory: Memory, byte: int) -> None: ...

    def copy(self, target: Memory, source: Memory) -> None: ...

    def upload(self, target: Memory, array: np.ndarray[Any, Any]) -> None: ...

    def download(self, source: Memory, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        """Wait for the stream, and return `source` as a flat array."""

    def synchronize(self) -> None: ...

    def bind(self, binary: Binary, launch: Launch, arguments: ArgumentBlock) -> Enqueue: ...

    def timer(self, call: Callable[[int], object], count: int, reset: Reset = None) -> Timer:
        """A timer for `call(0)` to `call(count - 1)`, run back to back on the stream."""
