"""Puts operands on a device as their tensors describe them, and takes them back."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from autotune.accuracy import HostArray
from autotune.backends.program import Program
from autotune.backends.protocol import Backend, Memory
from autotune.contract import (
    Device,
    Launch,
    Noise,
    Plan,
    Signature,
    Source,
    Tensor,
    ctype,
    numpy_dtype,
)
from autotune.measure.buffers import uploaded

POISON = 0xFF
"""These bytes are NaN in every float type, and -1 as an index."""

_CONVERT = Source(Path(__file__).with_name("convert.cu"))
_NOISE = Source(Path(__file__).with_name("noise.cu"))


@dataclass(frozen=True)
class Drawn:
    """An input of real floats that is drawn on the device, and never exists on the host."""

    noise: Noise
    seed: int


Input = HostArray | Drawn


def placed(backend: Backend, tensor: Tensor, values: Input) -> Memory:
    """An input's memory. Any gaps between its elements are poisoned."""
    stored = tensor.unbroadcast
    if isinstance(values, Drawn):
        dense = _drawn(backend, stored.dense, values)
    else:
        once: Any = *map(slice, stored.shape), ...
        dense = uploaded(backend, values[once])
    if stored.is_dense:
        return dense
    memory = backend.allocate(tensor.span_bytes)
    backend.fill(memory, POISON)
    convert(backend, dense, stored.dense, memory, stored)
    return memory


def gathered(backend: Backend, tensor: Tensor, memory: Memory) -> Memory:
    """The tensor's elements in order, which is `memory` itself if it is dense."""
    if tensor.is_dense:
        return memory
    dense = backend.allocate(tensor.nbytes)
    convert(backend, memory, tensor, dense, tensor.dense)
    return dense


def downloaded(backend: Backend, tensor: Tensor, memory: Memory) -> HostArray:
    flat = backend.download(gathered(backend, tensor, memory), numpy_dtype(tensor.dtype))
    return flat.reshape(tensor.shape)


def convert(backend: Backend, memory: Memory, tensor: Tensor, into: Memory, like: Tensor) -> None:
    launch = conversion(backend.device, "source", tensor, "target", like)
    signature = Signature({"source": tensor}, {"target": like})
    addresses = {"source": memory.address, "target": into.address}
    Program(backend, Plan([launch]), signature).launch(addresses, backend.stream)


def conversion(device: Device, source: str, tensor: Tensor, target: str, like: Tensor) -> Launch:
    """The launch that copies one buffer's elements to another's layout and dtype."""
    axes = [(1, 1, 1)]
    for size, *strides in reversed(
        [*zip(tensor.shape, tensor.stride(), like.stride(), strict=True)]
    ):
        inner, *steps = axes[-1]
        if strides == [inner * step for step in steps]:
            axes[-1] = inner * size, *steps  # type: ignore[assignment]
        elif size != 1:
            axes.append((size, strides[0], strides[1]))
    types = [ctype(tensor.dtype), ctype(like.dtype)]
    if tensor.dtype == like.dtype:  # Only the bits matter, so few types need a kernel.
        types = [ctype(f"uint{8 * like.itemsize}" if like.itemsize <= 8 else like.dtype)] * 2
    blocks, threads, chunk = spread(device)
    kernel = _CONVERT.kernel(
        "convert", SOURCE=types[0], TARGET=types[1], RANK=len(axes), CHUNK=chunk
    )
    given = tuple(tuple(map(np.uint64, axis)) for axis in axes)
    return Launch(kernel, blocks, threads, (source, target, like.size, (given,)))


def spread(device: Device) -> tuple[int, int, int]:
    """The blocks and threads of a loop over elements, and how many each thread takes at a time."""
    # A GPU wants neighbouring threads on neighbouring elements; a CPU wants long runs.
    return 12 * device.multiprocessors, *((128, 1) if device.is_gpu else (1, 4096))


def _drawn(backend: Backend, tensor: Tensor, drawn: Drawn) -> Memory:
    memory, width = backend.allocate(tensor.nbytes), drawn.noise.scale * math.sqrt(12)
    blocks, threads, chunk = spread(backend.device)
    kernel = _NOISE.kernel("noise", TYPE=ctype(tensor.dtype), CHUNK=chunk)
    args = "target", tensor.size, np.uint64(drawn.seed), drawn.noise.mean - width / 2, width
    plan, signature = (
        Plan([Launch(kernel, blocks, threads, args)]),
        Signature({}, {"target": tensor}),
    )
    Program(backend, plan, signature).launch({"target": memory.address}, backend.stream)
    return memory
