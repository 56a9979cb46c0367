"""The host as a device: blocks are spread over its cores, and every launch is synchronous."""

import ctypes
import math
import mmap
import os
import platform
import re
import time
from collections.abc import Callable, Hashable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import Binary, Compiler, build
from autotune.backends.cpu.compiler import HOST_HEADERS, HostCompiler, compiler_version
from autotune.backends.protocol import Memory, Reset, Slot, Step, Stream, Timer
from autotune.backends.scratch import scratch_folder
from autotune.contract import (
    WIDEST_ALIGNMENT,
    CompileError,
    Device,
    DeviceError,
    Launch,
    ResourceError,
    Source,
    TensorMap,
)

RUNTIME = Source(HOST_HEADERS.with_name("runtime.cpp")).kernel("nothing")
_FENCE_BYTES = 1 << 16
_NO_ACCESS = 0


class CpuBackend:
    """With `sanitize`, bad accesses abort, and each repeat of a launch reverses thread order."""

    name = serial = "cpu"
    stream: Stream = 0

    def __init__(self, *, sanitize: bool = False) -> None:
        self.device = Device(
            name=_processor(),
            architecture=platform.machine(),
            multiprocessors=_cores(),
            capability=80,
            shared_bytes=163 * 1024,
            l2_bytes=1 << 20,
        )
        self.compiler: Compiler = HostCompiler(self.device.name, sanitize)
        self._sanitize = sanitize

    def versions(self) -> dict[str, str]:
        return {"compiler": compiler_version()}

    def other_processes(self) -> int:
        return 0

    def joules_used(self) -> float:
        raise ResourceError("cannot tune for energy: the CPU back end has no energy counter")

    def is_throttled(self) -> bool:
        return False

    def dedicate(self) -> None:
        pass

    def total_bytes(self) -> int:
        return os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE

    free_bytes = total_bytes

    def allocate(self, nbytes: int) -> Memory:
        """Memory between two unreadable fences, ending as close to the second as it can."""
        pages = nbytes + -nbytes % mmap.PAGESIZE
        try:
            region = mmap.mmap(-1, pages + 2 * _FENCE_BYTES, mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            raise ResourceError(f"out of memory: cannot allocate {nbytes:,} bytes") from None
        start = ctypes.addressof(ctypes.c_char.from_buffer(region))
        end = start + _FENCE_BYTES + pages
        for fence in (start, end):
            _libc().mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(_FENCE_BYTES), _NO_ACCESS)
        return Memory(end - nbytes - -nbytes % WIDEST_ALIGNMENT, nbytes, region)

    def fill(self, memory: Memory, byte: int, stream: Stream | None = None) -> None:
        ctypes.memset(memory.address, byte, memory.nbytes)

    def copy(self, target: Memory, source: Memory, stream: Stream | None = None) -> None:
        ctypes.memmove(target.address, source.address, source.nbytes)

    def upload(self, target: Memory, array: np.ndarray[Any, Any]) -> None:
        dense = np.ascontiguousarray(array)
        ctypes.memmove(target.address, dense.ctypes.data, dense.nbytes)

    def download(self, source: Memory, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        array = np.empty(source.nbytes // dtype.itemsize, dtype)
        ctypes.memmove(array.ctypes.data, source.address, source.nbytes)
        return array

    def synchronize(self) -> None:
        pass

    def address_of(self, binary: Binary, symbol: str, instance: Hashable) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(_load(binary, instance), symbol))

    def queue_of(self, stream: Stream) -> Hashable:
        return 0

    def bind(
        self, binary: Binary, launch: Launch, arguments: ArgumentBlock, instance: Hashable = None
    ) -> Step:
        kernel = ctypes.c_void_p.in_dll(_load(binary, instance), binary.symbol)
        run = _runtime(self.device.name)
        workers = min(self.device.multiprocessors, math.prod(launch.grid_xyz))
        extents = (*launch.grid_xyz, *launch.block_xyz, launch.shared_bytes, workers, False)
        geometry = (ctypes.c_uint * len(extents))(*extents)

        def enqueue() -> None:
            if complaint := run(ctypes.byref(kernel), geometry, ctypes.c_void_p(arguments.address)):
                raise DeviceError(f"{launch.kernel.name}: {complaint.decode()}")
            geometry[-1] ^= self._sanitize

        return Step(enqueue, [0])

    def bind_zeroing(self, nbytes: int) -> tuple[Slot, Step]:
        address = [0]
        return address, Step(lambda: self.fill(Memory(address[0], nbytes), 0), [0])

    def tensor_maps(self, described: TensorMap) -> Mapping[int, bytes]:
        raise DeviceError("the CPU back end has no tensor maps")

    def timer(
        self,
        call: Callable[[int], object],
        count: int,
        reset: Reset = None,
        *,
        foreign: bool = False,
    ) -> Timer:
        def sample() -> float:
            if reset:
                reset()
            start = time.perf_counter()
            for index in range(count):
                call(index)
            return 1e6 * (time.perf_counter() - start) / count

        return lambda samples: [sample() for _ in range(samples)]


@cache
def _load(binary: Binary, instance: Hashable = None) -> ctypes.CDLL:
    with scratch_folder() as folder:
        library = folder / "kernel.so"
        library.write_bytes(binary.image)
        try:
            return ctypes.CDLL(str(library))
        except OSError as error:
            reason = str(error).removeprefix(f"{library}: ")
            # A function may be declared and never defined. Other failures are the machine's.
            raise (CompileError if "symbol" in reason else ResourceError)(reason) from None


@cache
def _runtime(processor: str) -> Any:
    run = _load(build(HostCompiler(processor), RUNTIME)).autotune_launch
    run.restype = ctypes.c_char_p
    return run


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return model[1] if model else platform.processor() or "CPU"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
