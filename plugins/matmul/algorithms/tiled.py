"""The plan for tiled.cu, for cards without suitable tensor cores, and the reference."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from autotune import Algorithm, Config, Device, Launch, Plan, Source, require
from autotune.plugins.common import split_k
from autotune.plugins.common.cost import CostedPlan, Costs, MainKernel, Occupancy
from autotune.plugins.common.product import ceil_div
from autotune.plugins.matmul.estimate import estimate_ns
from autotune.plugins.matmul.geometry import geometry_of, prefers_tensor_cores
from autotune.plugins.matmul.problems import Matmul

_SOURCE = Source(Path(__file__).with_name("tiled.cu"))
_THREADS = 256
_TILE_N = 64
_SPACE = {"tile_m": (64, 128), "split": (1, 4, 16, 64, 256)}


class Tiling(NamedTuple):
    tile_m: int
    k_splits: int

    def costs(self, problem: Matmul, occupancy: Occupancy) -> Costs:
        k = ceil_div(problem.k, self.k_splits)
        block = (k + 32) * (self.tile_m + 32) * (0.8 if problem.itemsize == 8 else 0.4)
        loaded = (self.tile_m + _TILE_N) * k * problem.itemsize
        return Costs(
            occupancy.blocks * block, occupancy.blocks * loaded, occupancy.waves * 50 * k, 1000
        )


def plan(problem: Matmul, device: Device, tile_m: int, split: int) -> Plan:
    geometry = geometry_of(problem)
    require(tile_m == 64 or problem.m > 64, "the tile is taller than the product")
    tiles, grid = geometry.tiles(tile_m, _TILE_N)
    geometry.require_useful_split(device, split, tiles, least_k=64)
    kernel = geometry.kernel(
        _SOURCE, "matmul_tiled", TILE_M=tile_m, TILE_N=_TILE_N, SPLIT_K=split > 1
    )
    args = *split_k.kernel_args(geometry, split), grid
    launch = Launch(kernel, (tiles, 1, split), _THREADS, args, overlap=True)
    return CostedPlan.of(
        split_k.with_reduction(geometry, device, launch, split),
        MainKernel(problem, launch, Tiling(tile_m, split), 2),
    )


def likely(problem: Matmul, device: Device) -> Iterator[Config]:
    if device.is_gpu and not prefers_tensor_cores(problem, device):
        for tile_m, split in itertools.product(*_SPACE.values()):
            yield Config("tiled", tile_m=tile_m, split=split)


def _may_win(problem: Matmul, device: Device) -> bool:
    return not (prefers_tensor_cores(problem, device) and geometry_of(problem).is_large(device))


ALGORITHM = Algorithm(plan, _SPACE, where=[_may_win], estimate=estimate_ns)
