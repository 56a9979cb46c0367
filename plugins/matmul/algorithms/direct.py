"""The plan for direct.cu, which serves every problem on every device."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from autotune import Algorithm, Config, Device, Launch, Plan, Source, require
from autotune.plugins.common.cost import CostedPlan, Costs, MainKernel, Occupancy
from autotune.plugins.common.product import ceil_div
from autotune.plugins.matmul.estimate import estimate_ns
from autotune.plugins.matmul.geometry import geometry_of
from autotune.plugins.matmul.problems import Matmul

_SOURCE = Source(Path(__file__).with_name("direct.cu"))
_THREADS = 128
_TILES = ((1, 1), (1, 4), (4, 1), (2, 2), (4, 4), (4, 8))


class Tiling(NamedTuple):
    tile_m: int
    tile_n: int
    vector: int

    def costs(self, problem: Matmul, occupancy: Occupancy) -> Costs:
        m, n = self.tile_m, self.tile_n
        block = problem.k * (6 * (m + n) / self.vector + m * n) + 8 * m * n + 60
        stalls = occupancy.waves * (400 + 60 * problem.k / self.vector)
        return Costs(occupancy.blocks * block, 0, stalls, 1000)


def plan(problem: Matmul, device: Device, tile: tuple[int, int]) -> Plan:
    geometry, (tile_m, tile_n) = geometry_of(problem), tile
    require(tile_m == 1 or tile_m < 2 * problem.m, "the tile is taller than the product")
    require(tile_n == 1 or tile_n < 2 * problem.n, "the tile is wider than the product")
    is_tiled = min(problem.m, problem.n) >= 32 and device.is_gpu and geometry.is_large(device)
    require(not is_tiled, "the matrices are too large to read without sharing")
    along_k = (geometry.operand_vector(x, device) for x in (problem.a, problem.b) if x.k_major)
    vector = min(*along_k, math.gcd(problem.k, 4), 4)
    kernel = geometry.kernel(
        _SOURCE,
        "matmul_direct",
        TILE_M=tile_m,
        TILE_N=tile_n,
        VECTOR=vector,
        OUT_VECTOR=min(geometry.vector(problem.n, device), tile_n),
        THREADS=_THREADS,
    )
    threads, grid = geometry.tiles(tile_m, tile_n, group=1)
    blocks = ceil_div(threads, _THREADS)
    launch = Launch(
        kernel, blocks, _THREADS, (geometry.operands, geometry.shape, grid), overlap=True
    )
    return CostedPlan.of(Plan([launch]), MainKernel(problem, launch, Tiling(*tile, vector), 6))


def likely(problem: Matmul, device: Device) -> Iterator[Config]:
    tiles = _TILES if device.is_gpu else ((1, 1), (4, 4))  # Few kernels compile sooner.
    return (Config("direct", tile=tile) for tile in tiles)


ALGORITHM = Algorithm(plan, {"tile": _TILES}, estimate=estimate_ns)
