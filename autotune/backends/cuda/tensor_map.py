"""Encodes tensor maps, and keeps them pointing at each call's tensor."""

import ctypes
from typing import Any

from cuda.bindings import driver

from autotune.backends.arguments import TENSOR_MAP_BYTES
from autotune.backends.cuda.driver import call, using
from autotune.contract import DTYPES, TensorMap


class TensorMapSlot:
    """An argument slot that takes a tensor's address, and writes its map at `location`."""

    def __init__(self, context: Any, described: TensorMap, location: int) -> None:
        self._context, self._described, self._location = context, described, location
        self._encoded = driver.CUtensorMap(_ptr=location)
        self._address = 0

    def __setitem__(self, index: int, address: int) -> None:
        if address == self._address:
            return
        failed = not self._address or driver.cuTensorMapReplaceAddress(self._encoded, address)[0]
        if failed:  # This is the first use, or the thread has no context yet.
            with using(self._context):
                encoded = _encode(self._described, address)
            ctypes.memmove(self._location, encoded.getPtr(), TENSOR_MAP_BYTES)
        self._address = address


def _encode(described: TensorMap, address: int) -> Any:
    dtype = "TFLOAT32" if described.dtype == "tf32" else DTYPES[described.dtype].tensor_map
    swizzle = f"{described.swizzle}B" if described.swizzle else "NONE"
    tensor = (
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{dtype}"),
        len(described.shape),
        address,
        [driver.cuuint64_t(size) for size in described.shape],
        [driver.cuuint64_t(stride) for stride in described.strides],
    )
    copies = (
        [driver.cuuint32_t(step) for step in described.steps or [1] * len(described.shape)],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if described.corners:
        corners = map(list, described.corners)
        return call(driver.cuTensorMapEncodeIm2col, *tensor, *corners, *described.box, *copies)
    box = [driver.cuuint32_t(size) for size in described.box]
    return call(driver.cuTensorMapEncodeTiled, *tensor, box, *copies)
