"""A device's measured ceilings, and the least time that they allow a problem."""

import itertools
import numbers
from numbers import Integral
from pathlib import Path
from typing import Any

from autotune.backends.program import Program
from autotune.backends.protocol import Backend, Memory
from autotune.contract import Device, Launch, Op, Plan, Signature, Source, Tensor, Work, ctype
from autotune.contract.declarations import expect
from autotune.search.trial import Timing
from autotune.store import Peaks

_SOURCE = Source(Path(__file__).with_name("peaks.cu"))
_ARITHMETIC = Source(Path(__file__).with_name("arithmetic.cu"))
_WORD_BYTES = 16
_MMA_DEPTHS = {"tf32": 8, "float16": 16, "bfloat16": 16}
_UNITS = {"float32", "float64", "tf32x3", *_MMA_DEPTHS}


def measure_peaks(backend: Backend) -> Peaks:
    wanted = 2**31 if backend.device.is_gpu else 2**28
    memory = backend.allocate(min(wanted, backend.free_bytes() // 2**25 * 2**24))
    write_gbps = _best_rate(backend, "write_peak", memory)
    read_gbps = _best_rate(backend, "read_peak", memory)
    return Peaks(read_gbps, write_gbps, _arithmetic_peaks(backend, memory))


def lacks_peak(peaks: Peaks, work: Work | None) -> bool:
    """Whether `peaks` predate the measuring of a unit that `work` is counted in."""
    return bool(work and work.unit in _UNITS and work.unit not in peaks.tflops)


def work_of(op: Op[Any], problem: object) -> Work | None:
    work = op.work(problem) if op.work else None
    expect(
        work is None or (isinstance(work, Work) and isinstance(work.operations, numbers.Real)),
        f"work must return a Work(operations, unit), not {work!r}",
    )
    return work


def rereads_of(op: Op[Any], problem: object) -> list[Tensor]:
    names, inputs = list(op.rereads(problem)) if op.rereads else [], op.tensors(problem).inputs
    expect(set(names) <= inputs.keys(), f"rereads must return names of inputs, not {names}")
    return [inputs[name] for name in names]


def reads_of(op: Op[Any], problem: object) -> int:
    whole = op.tensors(problem).bytes_read
    count = op.reads(problem) if op.reads else whole
    is_count = isinstance(count, Integral) and 0 <= count <= whole
    expect(is_count, f"reads must return a number of bytes from 0 to {whole}, not {count!r}")
    return count


def limit_us(op: Op[Any], problem: object, device: Device, peaks: Peaks) -> float:
    """The time for the passes that the tensors need, or for the arithmetic if that is longer."""
    signature = op.tensors(problem)
    uncached = [x.nbytes for x in rereads_of(op, problem) if x.nbytes > device.l2_bytes]
    bytes_read = reads_of(op, problem) + sum(uncached)
    least_us = memory_us(bytes_read, signature.bytes_written, peaks)
    work = work_of(op, problem)
    if work and work.unit in peaks.tflops:
        return max(least_us, work.operations / peaks.tflops[work.unit] / 1e6)
    return least_us


def memory_us(bytes_read: int, bytes_written: int, peaks: Peaks) -> float:
    return (bytes_read / peaks.read_gbps + bytes_written / peaks.write_gbps) / 1e3


def _best_rate(backend: Backend, name: str, memory: Memory) -> float:
    gpu = backend.device.is_gpu
    shapes = itertools.product((256, 512), (1, 2, 4, 8)) if gpu else [(1, 4096)]
    fastest_us = min(_time_us(backend, name, memory, *shape) for shape in shapes)
    return round(memory.nbytes / fastest_us / 1e3, 1)


def _time_us(backend: Backend, name: str, memory: Memory, threads: int, depth: int) -> float:
    blocks = memory.nbytes // (_WORD_BYTES * threads * depth)
    launch = Launch(_SOURCE.kernel(name, DEPTH=depth), blocks, threads, ("words",), overlap=True)
    return _launch_us(backend, launch, memory)


def _arithmetic_peaks(backend: Backend, memory: Memory) -> dict[str, float]:
    """TFLOP/s for each `Work.unit`.

    Tensor cores are measured with `wgmma` on Hopper, and elsewhere with `mma.sync`. Later GPUs
    reach their full rate only with newer instructions, which can pass these figures.
    """
    rates = {dtype: _tflops(backend, memory, dtype) for dtype in ("float32", "float64")}
    tensor_cores = backend.device.is_gpu and backend.device.capability >= 80
    for unit, depth in _MMA_DEPTHS.items():
        dtype = "float32" if unit == "tf32" else unit
        rates[unit] = _tflops(backend, memory, dtype, depth) if tensor_cores else rates["float32"]
    # A float32 matrix product can also be made of three TF32 ones.
    rates["tf32x3"] = max(rates["tf32"] / 3, rates["float32"])
    return {unit: float(f"{rate:.4g}") for unit, rate in rates.items()}


def _tflops(backend: Backend, memory: Memory, dtype: str, mma_depth: int = 0) -> float:
    threads, chains, rounds = (256, 16, 1024) if backend.device.is_gpu else (1, 64, 1 << 14)
    blocks = 16 * backend.device.multiprocessors
    kernel = _ARITHMETIC.kernel(
        "arithmetic_peak",
        TYPE=ctype(dtype),
        CHAINS=chains,
        TENSOR_CORES=mma_depth > 0,
        WARPGROUPS=mma_depth > 0 and backend.device.capability == 90,
    )
    time_us = _launch_us(backend, Launch(kernel, blocks, threads, ("words", rounds)), memory)
    products_a_thread = 16 * 8 * mma_depth // 32 or 1
    return 2 * products_a_thread * chains * rounds * threads * blocks / time_us / 1e6


def _launch_us(backend: Backend, launch: Launch, memory: Memory) -> float:
    signature = Signature({}, {"words": Tensor((memory.nbytes,), "uint8")})
    program = Program(backend, Plan([launch]), signature)
    timer = backend.timer(lambda _: program.launch({"words": memory.address}, backend.stream), 3)
    return Timing.of(timer(3)).time_us
