"""The values that a plugin declares. Nothing here touches a device."""

from autotune.contract.config import Config, Value
from autotune.contract.device import WIDEST_ALIGNMENT, Device
from autotune.contract.dtypes import DTYPES, FLOATS, ctype, numpy_dtype
from autotune.contract.errors import (
    AutotuneError,
    CompileError,
    DeviceError,
    Rejected,
    ResourceError,
    UsageError,
    require,
)
from autotune.contract.hooks import hookimpl, require_contract
from autotune.contract.op import Algorithm, Family, Op, Peer, Tolerance, Work
from autotune.contract.plan import Argument, Launch, Plan
from autotune.contract.sizes import Divisor, per_axis
from autotune.contract.source import Kernel, Source
from autotune.contract.strides import layout_field
from autotune.contract.tensor import Array, Noise, Signature, Tensor
from autotune.contract.tensor_map import TensorMap

__all__ = [
    "DTYPES",
    "FLOATS",
    "WIDEST_ALIGNMENT",
    "Algorithm",
    "Argument",
    "Array",
    "AutotuneError",
    "CompileError",
    "Config",
    "Device",
    "DeviceError",
    "Divisor",
    "Family",
    "Kernel",
    "Launch",
    "Noise",
    "Op",
    "Peer",
    "Plan",
    "Rejected",
    "ResourceError",
    "Signature",
    "Source",
    "Tensor",
    "TensorMap",
    "Tolerance",
    "UsageError",
    "Value",
    "Work",
    "ctype",
    "hookimpl",
    "layout_field",
    "numpy_dtype",
    "per_axis",
    "require",
    "require_contract",
]
