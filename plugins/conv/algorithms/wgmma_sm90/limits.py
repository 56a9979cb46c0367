"""What the hardware allows both wgmma kernels."""

from autotune import Device, require
from autotune.plugins.common.sm90 import SWIZZLE_PERIOD, require_sm90
from autotune.plugins.conv.common.geometry import ceil_div
from autotune.plugins.conv.problems import Conv

MAX_STAGES = 8


def require_wgmma(conv: Conv, device: Device) -> None:
    require_sm90(conv.dtype, device)
    require(conv.batch, "a tensor map cannot be empty")


def require_aligned(itemsize: int, *channels: int) -> None:
    aligned = not any(count * itemsize % 16 for count in channels)
    require(aligned, "tensor maps take channels in multiples of 16 bytes")


def swizzled_bytes(rows: int, row_bytes: int) -> int:
    """The size of a tile in shared memory, rounded up so that the next one starts a swizzle."""
    return SWIZZLE_PERIOD * ceil_div(rows * row_bytes, SWIZZLE_PERIOD)
