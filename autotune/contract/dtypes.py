"""What autotune knows about each dtype that a tensor may have."""

from dataclasses import dataclass
from typing import Any

import numpy as np

FLOATS = ("float32", "float16", "bfloat16", "float64")
"""The real dtypes that arithmetic is usually done on."""


@dataclass(frozen=True)
class Dtype:
    ctype: str
    bounds: tuple[float, float] | None = None
    """The default `relative` and `floor` of a `Tolerance`. Integers have none."""
    tensor_map: str | None = None
    """The end of its name in the driver's `CUtensorMapDataType`."""
    part: str | None = None
    """For a complex dtype, that of its real and imaginary parts."""

    @property
    def is_float(self) -> bool:
        return self.bounds is not None


# Relative bounds allow a narrow output one rounding; floors allow for the order of a long sum.
DTYPES = {
    "float32": Dtype("float", (1e-5, 5e-5), "FLOAT32"),
    "float16": Dtype("autotune::float16", (2**-10, 1e-4), "FLOAT16"),
    "bfloat16": Dtype("autotune::bfloat16", (2**-7, 1e-4), "BFLOAT16"),
    "float64": Dtype("double", (1e-12, 1e-12), "FLOAT64"),
    "float8_e4m3fn": Dtype("__nv_fp8_e4m3", (2**-3, 1e-4), "UINT8"),
    "float8_e5m2": Dtype("__nv_fp8_e5m2", (2**-2, 1e-4), "UINT8"),
    "complex64": Dtype("float2", (1e-5, 5e-5), part="float32"),
    "complex128": Dtype("double2", (1e-12, 1e-12), part="float64"),
    "bool": Dtype("bool", tensor_map="UINT8"),
    "int8": Dtype("signed char", tensor_map="UINT8"),
    "uint8": Dtype("unsigned char", tensor_map="UINT8"),
    "int16": Dtype("short", tensor_map="UINT16"),
    "uint16": Dtype("unsigned short", tensor_map="UINT16"),
    "int32": Dtype("int", tensor_map="INT32"),
    "uint32": Dtype("unsigned int", tensor_map="UINT32"),
    "int64": Dtype("long long", tensor_map="INT64"),
    "uint64": Dtype("unsigned long long", tensor_map="UINT64"),
}
_BYTES_OUTSIDE_NUMPY = {"bfloat16": 2, "float8_e4m3fn": 1, "float8_e5m2": 1}


def itemsize(dtype: str) -> int:
    return _BYTES_OUTSIDE_NUMPY.get(dtype) or np.dtype(dtype).itemsize


def ctype(dtype: str) -> str:
    """The CUDA type for a dtype.

    The 16-bit floats are in `<autotune/numeric.cuh>`, and the 8-bit floats in `<cuda_fp8.h>`.
    """
    return DTYPES[dtype].ctype


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype in _BYTES_OUTSIDE_NUMPY:
        import ml_dtypes  # noqa: F401 (it registers the names, and is slow to import)
    return np.dtype(dtype)
