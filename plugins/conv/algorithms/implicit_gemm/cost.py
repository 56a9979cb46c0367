"""The cost model of the implicit GEMM."""

from typing import NamedTuple

from autotune.plugins.common.cost import Costs, Occupancy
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

    def costs(self, conv: Conv, occupancy: Occupancy) -> Costs:
        geometry, tf32x3 = geometry_of(conv), conv.dtype == "float32"
        m, n = self.tile_m, self.tile_n
        k_tiles = ceil_div(geometry.k, self.tile_k * self.k_splits)
        k_bytes = k_tiles * self.tile_k * geometry.itemsize
        mma = m * n * k_bytes * (0.00056 if tf32x3 else 0.00014)
        fragments = (m * self.warps_n + n * self.warps_m) * k_bytes * (0.0038 if tf32x3 else 0.0026)
        copies = (m / self.a_vector + n / self.b_vector) * k_bytes / geometry.itemsize
        copy = {"forward": 0.05, "data_gradient": 0.071, "weight_gradient": 0.1}[conv.name]
        block = mma + fragments + copies * copy + 0.065 * m * n * self.warps_k
        return Costs(
            occupancy.blocks * block * (1 + 0.73 / (occupancy.resident * occupancy.warps)),
            occupancy.blocks * (m + n) * k_bytes,
            occupancy.waves * (52 + k_tiles * (100 + 170 / (self.stages - 1))),
            1000 + 560 * (self.cluster > 1),
        )
