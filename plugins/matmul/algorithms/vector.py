"""A matrix times a vector, on either side: the plan for dot.cu and axpy.cu."""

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

_DOT, _AXPY = (Source(Path(__file__).with_name(name)) for name in ("dot.cu", "axpy.cu"))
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


def plan(problem: Matmul, device: Device, lanes: int, threads: int, split: int) -> Plan:
    """`lanes` threads lie side by side along the matrix's contiguous axis."""
    require(1 in (problem.m, problem.n), "neither operand is a vector")
    require(problem.k and problem.output.size, "the product is empty")
    geometry, matrix_is_a = geometry_of(problem), problem.m > 1
    matrix, other = (problem.a, problem.b) if matrix_is_a else (problem.b, problem.a)
    length, vector = problem.m * problem.n, geometry.operand_vector(matrix, device)
    macros: dict[str, Any] = {"MATRIX_IS_A": matrix_is_a, "THREADS": threads}
    if matrix.k_major:
        require(lanes <= 32 or lanes == threads, "a row has a part of a warp, or a whole block")
        require(threads == max(lanes, 128), "a larger block gains nothing")
        vector = min(vector, geometry.operand_vector(other, device) if other.k_major else 1)
        source, name, shape = _DOT, "matmul_dot", geometry.shape
        k_per_load, loads = lanes * vector, 4 if vector * problem.itemsize == 16 else 8
        blocks = ceil_div(geometry.outputs * lanes, threads)
        sizes: tuple[Divisor, ...] = Divisor(length), Divisor(lanes)
    else:
        require(lanes <= 32 and lanes * vector <= threads, "the block is too wide")
        # The head of a large matrix would serve only some blocks, which then finish early.
        source, name, shape = _AXPY, "matmul_axpy", geometry.prefetching(0)
        k_per_load, loads, macros["LANES"] = threads // lanes, 8, lanes
        across = ceil_div(length, lanes * vector)
        blocks, sizes = problem.count * across, (Divisor(across),)
    require(lanes == 1 or lanes * vector < 2 * matrix.width, "the lanes are wider than the matrix")
    geometry.require_useful_split(device, split, blocks, least_k=k_per_load * loads)
    split = max(split, ceil_div(problem.k, k_per_load * _LONGEST_SUM))

    kernel = geometry.kernel(source, name, VECTOR=vector, LOADS=loads, SPLIT_K=split > 1, **macros)
    operands, _, partials = split_k.kernel_args(geometry, split)
    args = operands, shape, partials, *sizes
    launch = Launch(kernel, (blocks, 1, split), threads, args, overlap=True)
    tiling = Tiling(lanes, vector, loads, ceil_div(problem.k, split * k_per_load * loads), split)
    return CostedPlan.of(
        split_k.with_reduction(geometry, device, launch, split),
        MainKernel(problem, launch, tiling, 1024 // threads),
    )


def likely(problem: Matmul, device: Device) -> Iterator[Config]:
    if device.is_gpu and 1 in (problem.m, problem.n):
        for values in itertools.product(*_SPACE.values()):
            yield Config("vector", **dict(zip(_SPACE, values, strict=True)))


_SPACE = {"lanes": (8, 1, 2, 4, 16, 32, 128, 256), "threads": (128, 256, 512), "split": _SPLITS}
ALGORITHM = Algorithm(plan, _SPACE, estimate=estimate_ns)
