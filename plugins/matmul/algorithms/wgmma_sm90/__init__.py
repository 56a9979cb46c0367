"""The kernel for sm_90, on wgmma and the tensor memory accelerator."""

from autotune.plugins.matmul.algorithms.wgmma_sm90.choices import likely
from autotune.plugins.matmul.algorithms.wgmma_sm90.plan import ALGORITHM

__all__ = ["ALGORITHM", "likely"]
