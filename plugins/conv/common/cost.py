"""The cost models' parts, which matmul shares."""

from autotune.plugins.common.cost import (
    CostedPlan,
    Costs,
    MainKernel,
    Occupancy,
    multiprocessor_shared_bytes,
)

__all__ = ["CostedPlan", "Costs", "MainKernel", "Occupancy", "multiprocessor_shared_bytes"]
