"""The cost model of the implicit GEMM."""

from typing import NamedTuple

from autotune.plugins.conv.common.cost import Costs, Occupancy
from autotune.plugins.conv.common.geometry import ceil_div, geometry_of
from autotune.plugins.conv.problems import Conv


class Tiling(NamedTuple):
    """A config, as it is resolved for one problem."""

    tile_m: int
    tile_n: int
    tile_k: int
    warps_m: int
    warps_n: int
    warps_k: int
    stages: int
    k_splits: int
    cluster: int
    a_vector: int
    b_vector: int


def costs(conv: Conv, tiling: Tiling, occupancy: Occupancy) -> Costs:
    geometry, tf32x3 = geometry_of(conv), conv.dtype == "float32"
    m, n = tiling.tile_m, tiling.tile_n
    k_tiles = ceil_div(geometry.k, tiling.tile_k * tiling.k_splits)
    k_bytes = k_tiles * tiling.tile_k * geometry.itemsize
    mma = m * n * k_bytes * (0.00056 if tf32x3 else 0.00014)
    fragments = (m * tiling.warps_n + n * tiling.warps_m) * k_bytes * (0.0038 if tf32x3 else 0.0026)
    copies = (m / tiling.a_vector + n / tiling.b_vector) * k_bytes / geometry.itemsize
    copy = {"forward": 0.05, "data_gradient": 0.071, "weight_gradient": 0.1}[conv.name]
    block = mma + fragments + copies * copy + 0.065 * m * n * tiling.warps_k
    return Costs(
        occupancy.blocks * block * (1 + 0.73 / (occupancy.resident * occupancy.warps)),
        occupancy.blocks * (m + n) * k_bytes,
        occupancy.waves * (52 + k_tiles * (100 + 170 / (tiling.stages - 1))),
        1000 + 560 * (tiling.cluster > 1),
    )
