"""One CUDA GPU. CuPy owns the memory, the streams, the events and the graphs."""

import contextlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import Binary, Compiler
from autotune.backends.cuda.driver import call, driver_version, identify
from autotune.backends.cuda.launch import bind
from autotune.backends.cuda.nvrtc import Nvrtc, nvrtc_version
from autotune.backends.protocol import Enqueue, Memory, Reset, Stream, Timer
from autotune.contract import DeviceError, Launch


class CudaBackend:
    def __init__(self, ordinal: int) -> None:
        self.name = f"cuda:{ordinal}"
        self.device, self.serial = identify(ordinal)
        self.compiler: Compiler = Nvrtc(self.device.capability)
        self._ordinal = ordinal

    @cached_property
    def _context(self) -> Any:
        return call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, self._ordinal))

    @cached_property
    def _stream(self) -> Any:
        """Only measuring uses it, and measuring makes this GPU the current one."""
        cupy.cuda.Device(self._ordinal).use()
        return cupy.cuda.Stream(non_blocking=True)

    @property
    def stream(self) -> Stream:
        return int(self._stream.ptr)

    def versions(self) -> dict[str, str]:
        return {"driver": driver_version(), "nvrtc": nvrtc_version(), "cupy": cupy.__version__}

    def other_processes(self) -> int:
        with contextlib.suppress(Exception):  # NVML is often missing or barred in a container.
            from autotune.backends.cuda.nvml import other_processes

            return other_processes(self._ordinal, self.serial)
        return 0

    def total_bytes(self) -> int:
        return int(call(driver.cuDeviceTotalMem, call(driver.cuDeviceGet, self._ordinal)))

    def free_bytes(self) -> int:
        with self._stream:
            cupy.get_default_memory_pool().free_all_blocks()
            return int(cupy.cuda.runtime.memGetInfo()[0])

    def allocate(self, nbytes: int) -> Memory:
        try:
            with self._stream:
                pointer = cupy.cuda.alloc(nbytes)
        except cupy.cuda.memory.OutOfMemoryError:
            raise DeviceError(f"out of GPU memory: cannot allocate {nbytes:,} bytes") from None
        return Memory(pointer.ptr, nbytes, pointer)

    def fill(self, memory: Memory, byte: int) -> None:
        call(driver.cuMemsetD8Async, memory.address, byte, memory.nbytes, self.stream)

    def copy(self, target: Memory, source: Memory) -> None:
        self._transfer(target.address, source.address, source.nbytes)

    def upload(self, target: Memory, array: np.ndarray[Any, Any]) -> None:
        dense = np.ascontiguousarray(array)
        self._transfer(target.address, dense.ctypes.data, dense.nbytes)
        self.synchronize()

    def download(self, source: Memory, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        array = np.empty(source.nbytes // dtype.itemsize, dtype)
        self._transfer(array.ctypes.data, source.address, source.nbytes)
        self.synchronize()
        return array

    def synchronize(self) -> None:
        call(driver.cuStreamSynchronize, self.stream)

    def bind(self, binary: Binary, launch: Launch, arguments: ArgumentBlock) -> Enqueue:
        return bind(self._context, self.device, binary, launch, arguments)

    def timer(self, call: Callable[[int], object], count: int, reset: Reset = None) -> Timer:
        self._stream.begin_capture()
        try:
            for index in range(count):
                call(index)
        finally:
            graph = self._stream.end_capture()

        def replay(operands: object = call) -> None:  # the default keeps the operands alive
            graph.launch(self._stream)

        return self.replay_timer(replay, count, reset)

    def replay_timer(self, replay: Callable[[], object], count: int, reset: Reset = None) -> Timer:
        """A timer for a graph of `count` calls, which `replay` launches on this stream."""

        def mark() -> Any:
            event = cupy.cuda.Event()
            event.record(self._stream)
            return event

        def sample(samples: int) -> list[float]:
            spans: list[tuple[Any, Any]] = []
            for _ in range(samples + 1):
                if reset:
                    reset()
                start = mark() if reset or not spans else spans[-1][1]
                replay()
                spans.append((start, mark()))
            self.synchronize()
            # The first replay is not timed: it keeps the GPU busy while the host queues the rest.
            return [1000 * cupy.cuda.get_elapsed_time(*span) / count for span in spans[1:]]

        return sample

    def _transfer(self, target: int, source: int, nbytes: int) -> None:
        if nbytes:
            call(driver.cuMemcpyAsync, target, source, nbytes, self.stream)
