"""A device's measured ceilings, and the least time that they allow a problem."""

import itertools
from pathlib import Path
from typing import Any

from autotune.backends.program import Program
from autotune.backends.protocol import Backend, Memory
from autotune.contract import Launch, Op, Plan, Signature, Source, Tensor
from autotune.store import Peaks
from autotune.tuning.timing import Timing

_SOURCE = Source(Path(__file__).with_name("peaks.cu"))
_WORD_BYTES = 16


def measure_peaks(backend: Backend) -> Peaks:
    wanted = 2**31 if backend.device.is_gpu else 2**28
    memory = backend.allocate(min(wanted, backend.free_bytes() // 2**25 * 2**24))
    write_gbps = _best_rate(backend, "write_peak", memory)
    return Peaks(read_gbps=_best_rate(backend, "read_peak", memory), write_gbps=write_gbps)


def limit_us(op: Op[Any], problem: object, peaks: Peaks) -> float:
    """The time to move each tensor once, or to do the arithmetic if that takes longer."""
    signature = op.tensors(problem)
    memory_ns = signature.bytes_read / peaks.read_gbps + signature.bytes_written / peaks.write_gbps
    work = op.work(problem) if op.work else None
    if work and work.unit in peaks.tflops:
        return max(memory_ns / 1e3, work.operations / peaks.tflops[work.unit] / 1e6)
    return memory_ns / 1e3


def _best_rate(backend: Backend, name: str, memory: Memory) -> float:
    gpu = backend.device.is_gpu
    shapes = itertools.product((256, 512), (1, 2, 4, 8)) if gpu else [(1, 4096)]
    fastest_us = min(_time_us(backend, name, memory, *shape) for shape in shapes)
    return round(memory.nbytes / fastest_us / 1e3, 1)


def _time_us(backend: Backend, name: str, memory: Memory, threads: int, depth: int) -> float:
    blocks = memory.nbytes // (_WORD_BYTES * threads * depth)
    launch = Launch(_SOURCE.kernel(name, DEPTH=depth), blocks, threads, ("words",), overlap=True)
    signature = Signature({}, {"words": Tensor((memory.nbytes,), "uint8")})
    program = Program(backend, Plan([launch]), signature)
    timer = backend.timer(lambda _: program.launch({"words": memory.address}, backend.stream), 3)
    return Timing.of(timer(3)).time_us
