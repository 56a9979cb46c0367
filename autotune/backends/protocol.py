"""What the rest of autotune needs from a device."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import Binary, Compiler
from autotune.contract import Device, DeviceError, Launch, TensorMap

Stream = int
PER_THREAD_STREAM = 2
"""CUDA's handle for the calling thread's default stream, which is another in each thread."""

GRAPH = "graph"
"""The key of a queue that is being captured is a pair that starts with this."""

Slot = Any
"""Takes an address or a stream as `slot[0] = value`, which is quicker than any call."""

Timer = Callable[[int], list[float]]
"""Takes a number of samples, and returns the microseconds per call in each."""

Reset = Callable[[], None] | None
"""Restores the operands before each sample, outside the time."""


@dataclass(frozen=True)
class Memory:
    """Device bytes, which last as long as `owner`."""

    address: int
    nbytes: int
    owner: object = None

    def part(self, offset: int, nbytes: int) -> "Memory":
        return Memory(self.address + offset, nbytes, self.owner)


class Step(NamedTuple):
    """A launch or a fill, ready to be queued with what its slots hold at that moment."""

    enqueue: Callable[[], object]
    """Returns a status, which is false if all went well. It is the driver's own function."""
    stream: Slot
    recover: Callable[[Any], object] | None = None
    """Takes any other status, and either tries again or raises."""

    def __call__(self, stream: Stream) -> None:
        self.stream[0] = stream
        if (status := self.enqueue()) and self.recover:
            self.recover(status)


class Backend(Protocol):
    name: str
    """`cpu` or `cuda:N`."""
    serial: str
    """Tells this device from others of its model on the machine."""
    device: Device
    compiler: Compiler

    @property
    def stream(self) -> Stream:
        """The stream that the methods below work on, unless they are given another."""

    def versions(self) -> dict[str, str]:
        """The tools that a measurement depends on."""

    def other_processes(self) -> int:
        """How many processes hold the device besides this one; 0 if that is unknown."""

    def joules_used(self) -> float:
        """The whole device's energy counter, or `ResourceError` if there is none."""

    def is_throttled(self) -> bool:
        """Whether heat or power holds the clock far down; False if that is unknown."""

    def dedicate(self) -> None:
        """Order `stream` with the default stream, and make it current. Only a worker may."""

    def total_bytes(self) -> int: ...

    def free_bytes(self) -> int: ...

    def allocate(self, nbytes: int) -> Memory:
        """Uninitialised memory, aligned to 16 bytes at least."""

    def fill(self, memory: Memory, byte: int, stream: Stream | None = None) -> None: ...

    def copy(self, target: Memory, source: Memory, stream: Stream | None = None) -> None: ...

    def upload(self, target: Memory, array: np.ndarray[Any, Any]) -> None: ...

    def download(self, source: Memory, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        """Wait for the stream, and return `source` as a flat array."""

    def synchronize(self) -> None: ...

    def bind(
        self, binary: Binary, launch: Launch, arguments: ArgumentBlock, instance: Hashable = None
    ) -> Step:
        """The binary is loaded once for each `instance`, with variables of its own."""

    def bind_zeroing(self, nbytes: int) -> tuple[Slot, Step]:
        """A slot for an address, and the step that zeroes `nbytes` there."""

    def tensor_maps(self, described: TensorMap) -> Mapping[int, bytes]:
        """The encoded map for any address of its tensor, for one thread at a time."""

    def address_of(self, binary: Binary, symbol: str, instance: Hashable) -> int:
        """Where a variable is in that instance of the binary."""

    def queue_of(self, stream: Stream) -> Hashable:
        """A key that is equal for two launches only if they run one after the other."""

    def timer(
        self,
        call: Callable[[int], object],
        count: int,
        reset: Reset = None,
        *,
        foreign: bool = False,
    ) -> Timer:
        """A timer for `call(0)` to `call(count - 1)`, run back to back on the stream.

        A `foreign` call is a user's code, which may do what no graph can hold.
        """


def missing(error: ImportError) -> DeviceError:
    return DeviceError(
        f"no GPU can be used: {error.name or 'CuPy'} cannot be imported; see `autotune doctor`"
    )
