"""The plan for outer.cu."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from autotune import Algorithm, Config, Device, Launch, Plan, Source, require
from autotune.plugins.common.cost import CostedPlan, Costs, MainKernel, Occupancy
from autotune.plugins.common.product import ceil_div
from autotune.plugins.matmul.estimate import estimate_ns
from autotune.plugins.matmul.geometry import geometry_of
from autotune.plugins.matmul.problems import Matmul

_SOURCE = Source(Path(__file__).with_name("outer.cu"))
_THREADS = 256
_LONGEST_K = 4


class Tiling(NamedTuple):
    rows: int
    vector: int

    def costs(self, problem: Matmul, occupancy: Occupancy) -> Costs:
        warp = 12 + self.rows * (1 + 0.2 * self.vector * problem.k)
        return Costs(occupancy.blocks * occupancy.warps * warp, 0, 400 * occupancy.waves, 1000)


def plan(problem: Matmul, device: Device, rows: int) -> Plan:
    require(1 <= problem.k <= _LONGEST_K, f"K is not from 1 to {_LONGEST_K}")
    require(rows == 1 or rows < 2 * problem.m, "a thread has more rows than the product")
    geometry = geometry_of(problem)
    vector = geometry.vector(problem.n, device)
    kernel = geometry.kernel(
        _SOURCE,
        "matmul_outer",
        K=problem.k,
        ROWS=rows,
        B_VECTOR=1 if problem.b.k_major else geometry.operand_vector(problem.b, device),
        OUT_VECTOR=vector,
        THREADS=_THREADS,
    )
    count, grid = geometry.tiles(rows, vector, group=1)
    blocks = ceil_div(count, _THREADS)
    launch = Launch(
        kernel, blocks, _THREADS, (geometry.operands, geometry.shape, grid), overlap=True
    )
    tiling = Tiling(rows, vector)
    return CostedPlan.of(Plan([launch]), MainKernel(problem, launch, tiling, 8))


def likely(problem: Matmul, device: Device) -> Iterator[Config]:
    return (Config("outer", rows=rows) for rows in (4, 1) if device.is_gpu)


ALGORITHM = Algorithm(plan, {"rows": (4, 1, 2, 8)}, estimate=estimate_ns)
