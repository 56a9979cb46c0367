"""Encodes tensor maps, and remembers them, since a program's addresses repeat."""

import ctypes
from typing import Any

from cuda.bindings import driver

from autotune.backends.arguments import TENSOR_MAP_BYTES
from autotune.backends.cuda.driver import call, using
from autotune.contract import DTYPES, TensorMap

_MOST_KEPT = 256


class TensorMaps(dict[int, bytes]):
    """One map's bytes, by its tensor's address. They depend on nothing else, so none goes stale."""

    def __init__(self, context: Any, described: TensorMap) -> None:
        self._context, self._described = context, described
        self._storage = ctypes.create_string_buffer(2 * TENSOR_MAP_BYTES)
        start = ctypes.addressof(self._storage)
        self._location = start + -start % TENSOR_MAP_BYTES  # The driver wants a map aligned.
        self._latest = driver.CUtensorMap(_ptr=self._location)

    def __missing__(self, address: int) -> bytes:
        if not address:  # The tensor is empty.
            return bytes(TENSOR_MAP_BYTES)
        # Replacing an address is quicker, but it fails in a thread that has no context yet.
        if not self or driver.cuTensorMapReplaceAddress(self._latest, address)[0]:
            with using(self._context):
                encoded = _encode(self._described, address)
            ctypes.memmove(self._location, encoded.getPtr(), TENSOR_MAP_BYTES)
        if len(self) == _MOST_KEPT:
            self.clear()
        self[address] = found = ctypes.string_at(self._location, TENSOR_MAP_BYTES)
        return found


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
