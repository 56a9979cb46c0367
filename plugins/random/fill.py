"""The one algorithm, and its config for an untuned draw."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from autotune import Algorithm, Config, Device, Launch, Plan, Source, ctype, numpy_dtype, require
from autotune.plugins.random.problems import Draw

_FILL = Source(Path(__file__).with_name("fill.cu"))

_STORE_BYTES = 16
_FILLING_THREADS = 256  # With fewer, a multiprocessor takes no less time.
_VALUES_TO_START = 2  # Reading the state costs a thread as much as that many values.


def fill(
    draw: Draw, device: Device, values: int, vector: int, threads: int, interleaved: bool
) -> Plan:
    require(vector <= _widest_vector(draw, device), "the vector is too wide for this alignment")
    group = max(vector, draw.per_counter)
    require(values >= group, "a thread has fewer values than a vector")
    kernel = _FILL.kernel(
        "fill",
        DISTRIBUTION=type(draw).__name__,
        ELEMENT=ctype(draw.dtype),
        VECTOR=vector,
        THREADS=threads,
        VALUES=values,
        INTERLEAVED=interleaved or values == group,
    )
    size = draw.output.size
    blocks = max(-(-size // (threads * values)), 1)
    args = ("y", np.uint64(size), "state", tuple(draw.scalars) or np.uint8(0))
    return Plan([Launch(kernel, blocks, threads, args, overlap=True)])


def default(draw: Draw, device: Device) -> Iterator[Config]:
    vector = _widest_vector(draw, device)
    if not device.is_gpu:
        yield Config("fill", values=256, vector=vector, threads=64, interleaved=False)
        return
    # Long runs share the cost of reading the state, but must leave every multiprocessor busy.
    share = draw.output.size // (1024 * device.multiprocessors)
    values = 32 if share >= 16 else max(vector, 4)
    yield Config("fill", values=values, vector=vector, threads=256, interleaved=True)


def estimate(draw: Draw, device: Device, plan: Plan) -> float:
    """The values of the busiest multiprocessor, since a last wave may be nearly idle."""
    if not device.is_gpu:
        return math.inf
    (launch,) = plan.launches
    blocks, threads = launch.grid_xyz[0], launch.block_xyz[0]
    busiest = max(math.ceil(blocks / device.multiprocessors) * threads, _FILLING_THREADS)
    return busiest * (draw.output.size / (blocks * threads) + _VALUES_TO_START)


def _widest_vector(draw: Draw, device: Device) -> int:
    return max(min(device.alignment, _STORE_BYTES) // draw.output.itemsize, 1)


def algorithms(kind: type[Draw]) -> dict[str, Algorithm]:
    # bfloat16 is as wide as float16, and to ask for it would add half a second to every start.
    dtypes = (dtype.replace("bfloat", "float") for dtype in kind.dtypes)
    widest = _STORE_BYTES // min(numpy_dtype(dtype).itemsize for dtype in dtypes)
    space = {
        "values": (16, 4, 8, 32, 64, 128, 256),
        "vector": tuple(vector for vector in (4, 1, 2, 8, 16) if vector <= widest),
        "threads": (256, 64, 128, 512, 1024),
        "interleaved": (True, False),
    }
    return {"fill": Algorithm(fill, space, estimate=estimate)}
