"""The plan for mma.cu."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from autotune import Algorithm, Config, Device, Launch, Plan, Source, require
from autotune.plugins.common import split_k
from autotune.plugins.common.cost import CostedPlan, Costs, MainKernel, Occupancy
from autotune.plugins.common.product import ceil_div
from autotune.plugins.matmul.estimate import estimate_ns
from autotune.plugins.matmul.geometry import NO_STREAMS, geometry_of, prefers_tensor_cores
from autotune.plugins.matmul.problems import Matmul, Operand

_SOURCE = Source(Path(__file__).with_name("mma.cu"))
_MMA_K_BYTES = 32
_LARGEST_CLUSTER = 8
_MAX_COPIES = 16  # of one operand, by one thread, for each K-tile

# Each is a tile's M and N, and then its warps along M, N and K.
_TILES = (
    *((64, 64, 2, 2, 1), (128, 64, 2, 2, 1), (128, 128, 2, 2, 1), (64, 128, 2, 2, 1)),
    *((128, 32, 4, 1, 1), (32, 128, 1, 4, 1), (32, 64, 1, 2, 2), (32, 32, 1, 1, 4)),
    *((256, 16, 4, 1, 1), (16, 256, 1, 4, 1), (64, 16, 2, 1, 2), (16, 64, 1, 2, 2)),
    *((16, 32, 1, 1, 4), (16, 16, 1, 1, 4), (32, 32, 2, 2, 1), (16, 16, 1, 1, 1)),
)
_NS_PER_MMA_BYTE = {"float32": 0.00056, "float64": 0.00056}
_LEAST_BLOCK_NS = 160  # A multiprocessor starts blocks no faster.
_SPLITS = (1, 2, 4, 8, 16, 32, 64, 128)


class Copies(NamedTuple):
    """How an operand's K-tile gets to shared memory."""

    vector: int
    packed: int
    """The width of its rows, if it moves as one run."""
    number: int
    nbytes: int


class AlongK(NamedTuple):
    """How K is divided among blocks, K-tiles and a warp's MMAs."""

    splits: int
    cluster: int
    tiles: int
    size: int
    steps: int


class Tiling(NamedTuple):
    tile_m: int
    tile_n: int
    warps_m: int
    warps_n: int
    warps_k: int
    tile_k: int
    k_tiles: int
    stages: int
    k_splits: int
    cluster: int
    copies: int
    vector: int
    has_packed_input: bool
    packed_width: int

    def costs(self, problem: Matmul, occupancy: Occupancy) -> Costs:
        m, n = self.tile_m, self.tile_n
        k_bytes = self.k_tiles * self.tile_k * problem.itemsize
        mma = m * n * k_bytes * _NS_PER_MMA_BYTE.get(problem.dtype, 0.00014)
        fragments = (m * self.warps_n + n * self.warps_m) * k_bytes * 0.0026
        sums = 0.04 * m * (self.packed_width or n) * self.warps_k
        block = mma + fragments + 0.05 * self.k_tiles * self.copies + sums + 10 * occupancy.warps
        block = max(block, _LEAST_BLOCK_NS)
        rows = min(m, problem.m) + min(n, problem.n)
        return Costs(
            occupancy.blocks * block * (1 + 0.73 / (occupancy.resident * occupancy.warps)),
            occupancy.blocks * rows * min(k_bytes, problem.k * problem.itemsize),
            occupancy.waves * (400 + self.k_tiles * (100 + 170 / max(self.stages - 1, 1))),
            1000 + 560 * (self.cluster > 1),
        )


def plan(
    problem: Matmul,
    device: Device,
    tile: tuple[int, ...],
    k_steps: int,
    stages: int,
    split: int,
    prefetch_mb: int,
) -> Plan:
    geometry, (tile_m, tile_n, warps_m, warps_n, warps_k) = geometry_of(problem), tile
    threads = 32 * warps_m * warps_n * warps_k
    registers = tile_m * tile_n * warps_k // threads * (1 if _drifts(problem) else 2)
    require(device.capability >= 80, "the device has no tensor cores of this kind")
    require(problem.k and geometry.outputs, "the product is empty")
    is_large = geometry.is_large(device)
    require(device.is_gpu or not is_large, "the CPU back end emulates tensor cores too slowly")
    is_small = 2 * tile_m * tile_n < min(problem.m, 64) * min(problem.n, 64)
    require(not (is_small and is_large), "the tile is too small for so large a product")
    require(registers <= 128, "the accumulators do not fit in registers")
    require(tile_m == 16 or tile_m < 2 * problem.m, "the tile is taller than the product")
    require(tile_n == 16 or tile_n < 2 * problem.n, "the tile is wider than the product")

    tiles, grid = geometry.tiles(tile_m, tile_n)
    k = _along_k(problem, device, tiles, warps_k, k_steps, split)
    stages = min(stages, k.tiles + 1) if k.tiles > 1 else 1
    a = _copies(problem, device, problem.a, tile_m, k.size, threads)
    b = _copies(problem, device, problem.b, tile_n, k.size, threads)
    by_rows, whole = (
        min(geometry.vector(n, device), 4) for n in (problem.n, problem.m * problem.n)
    )
    packed = problem.n if problem.n <= tile_n and whole > by_rows and k.splits == 1 else 0
    kernel = geometry.kernel(
        _SOURCE,
        "matmul_mma",
        **dict(zip(("TILE_M", "TILE_N", "WARPS_M", "WARPS_N", "WARPS_K"), tile, strict=True)),
        K_STEPS=k.steps,
        STAGES=stages,
        SPLIT_K=k.splits > 1,
        CLUSTER=k.cluster,
        A_VECTOR=a.vector,
        B_VECTOR=b.vector,
        OUT_VECTOR=whole if packed else by_rows,
        A_PACKED=a.packed,
        B_PACKED=b.packed,
        OUT_PACKED=packed,
        TF32X3=problem.dtype == "float32",
        RESIDENT=2 if registers <= 64 else 1,
    )
    shape, streams = geometry.prefetching(prefetch_mb << 20), NO_STREAMS
    if stages == 1 and k.splits == 1:
        shape, streams = geometry.streaming(prefetch_mb << 20, tiles)
    operands, _, partials = split_k.kernel_args(geometry, k.splits // k.cluster)
    acc_bytes = max(problem.itemsize, 4) * warps_k * tile_m * (packed or tile_n + 8)
    launch = Launch(
        kernel,
        (tiles, 1, k.splits),
        threads,
        (operands, shape, partials, grid, streams),
        max(min(stages, k.tiles) * (a.nbytes + b.nbytes), acc_bytes),
        overlap=True,
        cluster=(1, 1, k.cluster),
    )
    tiling = Tiling(
        *(tile_m, tile_n, warps_m, warps_n, warps_k, k.size, k.tiles, stages, k.splits, k.cluster),
        *(a.number + b.number, min(a.vector, b.vector), bool(a.packed or b.packed), packed),
    )
    resident = 65536 // (threads * (registers + (32 if stages == 1 else 64)))
    return CostedPlan.of(
        split_k.with_reduction(geometry, device, launch, k.splits // k.cluster),
        MainKernel(problem, launch, tiling, resident),
    )


def _drifts(problem: Matmul) -> bool:
    """Whether a sum stays in one tensor-core accumulator of 32 bits, which rounds toward zero."""
    return problem.dtype not in ("float32", "float64")


def _along_k(
    problem: Matmul, device: Device, blocks: int, warps_k: int, steps: int, splits: int
) -> AlongK:
    geometry, step = geometry_of(problem), warps_k * _MMA_K_BYTES // problem.itemsize
    require(warps_k == 1 or step < 2 * problem.k, "K is too short for warps to share")
    while steps > 1 and steps * step >= 2 * problem.k:
        steps //= 2
    geometry.require_useful_split(device, splits, blocks, least_k=steps * step)
    if _drifts(problem):  # A cluster needs a power of two.
        splits = max(splits, 2 ** math.ceil(math.log2(split_k.min_splits(geometry, warps_k))))
    cluster = splits if splits <= _LARGEST_CLUSTER and device.capability >= 90 else 1
    return AlongK(splits, cluster, ceil_div(problem.k, steps * step * splits), steps * step, steps)


def _copies(
    problem: Matmul, device: Device, operand: Operand, size: int, tile_k: int, threads: int
) -> Copies:
    geometry, itemsize = geometry_of(problem), problem.itemsize
    height, width = (size, tile_k) if operand.k_major else (tile_k, size)
    vector = geometry.operand_vector(operand, device)
    whole = geometry.vector(
        math.gcd(operand.height * operand.width, *operand.batch_strides), device
    )
    if operand.pitch == operand.width <= width and whole > vector and itemsize < 8:
        elements = height * operand.width
        nbytes = ceil_div((elements + size * (not operand.k_major)) * itemsize, 128) * 128
        return Copies(whole, operand.width, elements // whole, nbytes)
    require(width <= vector * threads, "a row of a K-tile has more copies than there are threads")
    require(size * tile_k <= _MAX_COPIES * vector * threads, "a thread has too many copies")
    return Copies(vector, 0, size * tile_k // vector, size * tile_k * itemsize)


def likely(problem: Matmul, device: Device) -> Iterator[Config]:
    if not prefers_tensor_cores(problem, device):
        return
    narrowest = min(geometry_of(problem).operand_vector(x, device) for x in (problem.a, problem.b))
    for tile, split in itertools.product(_TILES, _SPLITS):
        rows = tile[0] + tile[1]
        stages = 4 if rows <= 96 else 3
        # Narrow copies are many, unless a tile of 16 has its rows packed.
        is_narrow = narrowest < 4 and rows > 32
        for k_steps in (2, 1) if is_narrow else (4, 2) if tile[-1] == 4 else (4,):
            yield Config("mma", tile=tile, k_steps=k_steps, stages=stages, split=split)


_SPACE = {
    "tile": _TILES,
    "k_steps": (4, 2, 1),
    "stages": (3, 4, 6),
    "split": _SPLITS,
    "prefetch_mb": (3, 0, 8),
}
ALGORITHM = Algorithm(plan, _SPACE, estimate=estimate_ns)
