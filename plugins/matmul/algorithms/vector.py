"""The plans for vector.cu."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from autotune import Algorithm, Config, Device, Divisor, Launch, Plan, Source, require
from autotune.plugins.common import split_k
from autotune.plugins.common.cost import CostedPlan, Costs, MainKernel, Occupancy
from autotune.plugins.common.product import ceil_div
from autotune.plugins.matmul.estimate import estimate_ns
from autotune.plugins.matmul.geometry import geometry_of
from autotune.plugins.matmul.problems import Matmul

_SOURCE = Source(Path(__file__).with_name("vector.cu"))
_LONGEST_SUM = 2048  # One float32 sum of more terms loses too much precision.
_SPLITS = (1, 4, 16, 64, 256)


class Tiling(NamedTuple):
    lanes: int
    vector: int
    loads: int
    steps: int
    """The times that a thread waits for its loads."""
    k_splits: int

    def costs(self, problem: Matmul, occupancy: Occupancy) -> Costs:
        warps, loads = occupancy.blocks * occupancy.warps, self.steps * self.loads
        loaded = 32 * warps * loads * self.vector * problem.itemsize
        stalls = occupancy.waves * (200 + 500 * self.steps)
        return Costs(warps * (20 + loads * (2 + 0.5 * self.vector)), loaded, stalls, 1000)


def plan(
    problem: Matmul,
    device: Device,
    lanes: int,
    threads: int,
    loads: int,
    split: int,
    stream: int,
    ahead: bool,
) -> Plan:
    """`lanes` threads lie side by side along the matrix's contiguous axis."""
    require(1 in (problem.m, problem.n), "neither operand is a vector")
    require(problem.k and problem.output.size, "the product is empty")
    geometry, matrix_is_a = geometry_of(problem), problem.m > 1
    matrix, other = (problem.a, problem.b) if matrix_is_a else (problem.b, problem.a)
    length, vector = problem.m * problem.n, geometry.operand_vector(matrix, device)
    macros: dict[str, Any] = {
        "MATRIX_IS_A": matrix_is_a,
        "LOADS": loads,
        "THREADS": threads,
        "STREAM": stream,
    }
    if matrix.k_major:
        vector = min(vector, geometry.operand_vector(other, device) if other.k_major else 1)
        require(lanes <= 32 or lanes == threads, "a row has a part of a warp, or a whole block")
        name, per_load = "matmul_dot", lanes * vector
        blocks = ceil_div(geometry.outputs * lanes, threads)
        sizes: tuple[Any, ...] = Divisor(length), Divisor(lanes), geometry.streams(blocks, ahead)
    else:
        require(lanes <= 32 and lanes * vector <= threads, "the block is too wide")
        name, per_load, macros["LANES"] = "matmul_axpy", threads // lanes, lanes
        across = ceil_div(length, lanes * vector)
        blocks, sizes = problem.count * across, (Divisor(across),)
    require(lanes == 1 or lanes * vector < 2 * matrix.width, "the lanes are wider than the matrix")
    geometry.require_useful_split(device, split, blocks, least_k=per_load * loads)
    split = max(split, ceil_div(problem.k, per_load * _LONGEST_SUM))

    kernel = geometry.kernel(_SOURCE, name, VECTOR=vector, SPLIT_K=split > 1, **macros)
    args = *split_k.kernel_args(geometry, split), *sizes
    launch = Launch(kernel, (blocks, 1, split), threads, args, overlap=True)
    tiling = Tiling(lanes, vector, loads, ceil_div(problem.k, split * per_load * loads), split)
    return CostedPlan.of(
        split_k.with_reduction(geometry, device, launch, split),
        MainKernel(problem, launch, tiling, 1024 // threads),
    )


def likely(problem: Matmul, device: Device) -> Iterator[Config]:
    if device.is_gpu and 1 in (problem.m, problem.n):
        for (lanes, threads), split in itertools.product(_LIKELY, _SPLITS):
            yield Config("vector", lanes=lanes, threads=threads, split=split)


_LIKELY = ((1, 128), (4, 128), (8, 128), (32, 128), (128, 128), (4, 512), (8, 512), (512, 512))
_SPACE = {
    "lanes": (8, 1, 2, 4, 16, 32, 128, 256, 512),
    "threads": (128, 256, 512),
    "loads": (8, 4),
    "split": _SPLITS,
    "ahead": (False, True),
    "stream": (0, 1, 2),
}
ALGORITHM = Algorithm(plan, _SPACE, estimate=estimate_ns)
