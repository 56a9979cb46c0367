"""One CUDA GPU. CuPy owns the memory, the streams, the events and the graphs."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Mapping
from functools import cache, cached_property
from typing import Any

import numpy as np
from cuda.bindings import driver

from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import Binary, Compiler
from autotune.backends.cuda.driver import call, driver_version, identify, using
from autotune.backends.cuda.graphs import number_of_graph
from autotune.backends.cuda.launch import address_of, bind, bind_zeroing
from autotune.backends.cuda.nvrtc import Nvrtc, nvrtc_version
from autotune.backends.cuda.tensor_map import TensorMaps
from autotune.backends.protocol import (
    GRAPH,
    PER_THREAD_STREAM,
    Memory,
    Reset,
    Slot,
    Step,
    Stream,
    Timer,
    missing,
)
from autotune.contract import Launch, ResourceError, TensorMap


@cache
def _cupy() -> Any:
    """It takes a second to load, and calls on PyTorch's tensors never need it."""
    try:
        import cupy
    except ImportError as error:
        raise missing(error) from error
    return cupy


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
        """The stream for measuring. Making it also makes this GPU the current one."""
        _cupy().cuda.Device(self._ordinal).use()
        return _cupy().cuda.Stream(non_blocking=True)

    @property
    def stream(self) -> Stream:
        return int(self._stream.ptr)

    def versions(self) -> dict[str, str]:
        return {"driver": driver_version(), "nvrtc": nvrtc_version(), "cupy": _cupy().__version__}

    def other_processes(self) -> int:
        with contextlib.suppress(Exception):  # NVML is often missing or barred in a container.
            from autotune.backends.cuda.nvml import other_processes

            return other_processes(self._ordinal, self.serial)
        return 0

    def joules_used(self) -> float:
        try:
            from autotune.backends.cuda.nvml import joules_used

            return joules_used(self.serial)
        except Exception as error:  # NVML may be missing, and a MIG instance has no counter.
            why = f"NVML gives no energy counter for {self.name} ({error})"
            raise ResourceError(f"cannot tune for energy: {why}") from None

    def is_throttled(self) -> bool:
        with contextlib.suppress(Exception):
            from autotune.backends.cuda.nvml import is_throttled

            return is_throttled(self.serial)
        return False

    def dedicate(self) -> None:
        _cupy().cuda.Device(self._ordinal).use()
        vars(self)["_stream"] = _cupy().cuda.Stream()
        self._stream.use()

    def total_bytes(self) -> int:
        return int(call(driver.cuDeviceTotalMem, call(driver.cuDeviceGet, self._ordinal)))

    def free_bytes(self) -> int:
        with self._stream:
            _cupy().get_default_memory_pool().free_all_blocks()
            return int(_cupy().cuda.runtime.memGetInfo()[0])

    def allocate(self, nbytes: int) -> Memory:
        try:
            with self._stream:
                pointer = _cupy().cuda.alloc(nbytes)
        except _cupy().cuda.memory.OutOfMemoryError:
            raise ResourceError(f"out of GPU memory: cannot allocate {nbytes:,} bytes") from None
        return Memory(pointer.ptr, nbytes, pointer)

    def fill(self, memory: Memory, byte: int, stream: Stream | None = None) -> None:
        self._enqueue(driver.cuMemsetD8Async, memory.address, byte, memory.nbytes, stream)

    def copy(self, target: Memory, source: Memory, stream: Stream | None = None) -> None:
        self._enqueue(driver.cuMemcpyAsync, target.address, source.address, source.nbytes, stream)

    def upload(self, target: Memory, array: np.ndarray[Any, Any]) -> None:
        dense = np.ascontiguousarray(array)
        self.copy(target, Memory(dense.ctypes.data, dense.nbytes))
        self.synchronize()

    def download(self, source: Memory, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        array = np.empty(source.nbytes // dtype.itemsize, dtype)
        self.copy(Memory(array.ctypes.data, source.nbytes), source)
        self.synchronize()
        return array

    def synchronize(self) -> None:
        call(driver.cuStreamSynchronize, self.stream)

    def bind(
        self, binary: Binary, launch: Launch, arguments: ArgumentBlock, instance: Hashable = None
    ) -> Step:
        return bind(self._context, self.device, binary, launch, arguments, instance)

    def bind_zeroing(self, nbytes: int) -> tuple[Slot, Step]:
        return bind_zeroing(self._context, nbytes)

    def tensor_maps(self, described: TensorMap) -> Mapping[int, bytes]:
        return TensorMaps(self._context, described)

    def address_of(self, binary: Binary, symbol: str, instance: Hashable) -> int:
        return address_of(self._context, self.device, binary, symbol, instance)

    def queue_of(self, stream: Stream) -> Hashable:
        # The default stream cannot be captured, and a timer's graphs replay on their own stream.
        if not stream or ("_stream" in vars(self) and stream == self.stream):
            return stream
        with using(self._context):
            if call(driver.cuStreamIsCapturing, stream):
                return GRAPH, number_of_graph(stream)
        return (stream, threading.get_native_id()) if stream == PER_THREAD_STREAM else stream

    def timer(
        self,
        call: Callable[[int], object],
        count: int,
        reset: Reset = None,
        *,
        foreign: bool = False,
    ) -> Timer:
        def run() -> None:
            for index in range(count):
                call(index)

        if not foreign:
            graph = self._captured(run)
        else:
            if reset:
                reset()
            call(0)  # A library loads its kernels and makes its handles on the first call.
            try:
                graph = self._captured(run)
            except Exception:
                graph = None
                with contextlib.suppress(Exception):  # The next launch is told of that error too.
                    call(0)
            # An empty graph means that the work went to a stream of the call's own.
            if not (graph and driver.cuGraphGetNodes(graph.graph)[-1]):
                return self.replay_timer(run, count, reset)

        def replay(operands: object = call) -> None:  # The default keeps the operands alive.
            graph.launch(self._stream)

        return self.replay_timer(replay, count, reset)

    def _captured(self, run: Callable[[], None]) -> Any:
        self._stream.begin_capture()
        try:
            run()
        finally:
            graph = self._stream.end_capture()
        return graph

    def replay_timer(self, replay: Callable[[], object], count: int, reset: Reset = None) -> Timer:
        """A timer for a graph of `count` calls, which `replay` launches on this stream."""

        def mark() -> Any:
            event = _cupy().cuda.Event()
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
            return [1000 * _cupy().cuda.get_elapsed_time(*span) / count for span in spans[1:]]

        return sample

    def _enqueue(
        self, function: Any, target: int, value: int, nbytes: int, stream: Stream | None
    ) -> None:
        if nbytes:
            stream = self.stream if stream is None else stream
            with using(self._context):  # A caller's thread may have no context yet.
                call(function, target, value, nbytes, stream)
