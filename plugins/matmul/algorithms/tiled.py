"""The plan for tiled.cu: float64, and other dtypes on a card without suitable tensor cores."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from autotune import Algorithm, Config, Device, Launch, Plan, Source, require
from autotune.plugins.common import split_k
from autotune.plugins.common.product import ceil_div
from autotune.plugins.matmul.estimate import CostedPlan, Costs, estimate_ns, rounds
from autotune.plugins.matmul.geometry import geometry_of, prefers_tensor_cores
from autotune.plugins.matmul.problems import Matmul

_SOURCE = Source(Path(__file__).with_name("tiled.cu"))
_THREADS = 256
_TILE_N = 64
_SPACE = {"tile_m": (64, 128), "split": (1, 4, 16, 64, 256)}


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
    k, blocks = ceil_div(problem.k, split), tiles * split
    issue = (
        rounds(blocks, device) * (k + 16) * (tile_m + 32) * (0.8 if problem.itemsize == 8 else 0.4)
    )
    costs = Costs(issue, rounds(blocks, device, 2) * k * 50)
    return CostedPlan.of(split_k.with_reduction(geometry, device, launch, split), costs)


def likely(problem: Matmul, device: Device) -> Iterator[Config]:
    if device.is_gpu and not prefers_tensor_cores(problem, device):
        for tile_m, split in itertools.product(*_SPACE.values()):
            yield Config("tiled", tile_m=tile_m, split=split)


ALGORITHM = Algorithm(plan, _SPACE, estimate=estimate_ns)
