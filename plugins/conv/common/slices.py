"""Keeps a slice of channels from any kernel that would take it for a dense tensor.

The epilogue reads and writes slices for every kernel. Reading the input is up to each.
"""

from typing import Any

from autotune import Algorithm, Device, Plan, TensorMap, require
from autotune.plugins.conv.problems import Conv

# A weight gradient that suits `patch` or `depthwise` has no pitch: theirs need dense rows.
_READ_SLICES = ("direct", "gemm", "patch", "depthwise", "hopper")


def algorithms(plain: dict[str, Algorithm]) -> dict[str, Algorithm]:
    def guarded(name: str, algorithm: Algorithm) -> Algorithm:
        def plan(conv: Conv, device: Device, **params: Any) -> Plan:
            reads_slice = getattr(conv, "x_pitch", 0)
            require(name in _READ_SLICES or not reads_slice, "it cannot read a slice of channels")
            found = algorithm.plan(conv, device, **params)
            if reads_slice or getattr(conv, "y_pitch", 0) or getattr(conv, "residual_pitch", 0):
                _require_pitched_maps(conv, found)
            return found

        return Algorithm(plan, algorithm.space)

    return {name: guarded(name, algorithm) for name, algorithm in plain.items()}


def _require_pitched_maps(conv: Conv, plan: Plan) -> None:
    tensors = conv.tensors().tensors
    for each in (arg for launch in plan.launches for arg in launch.args):
        if isinstance(each, TensorMap) and (x := tensors.get(each.tensor)) and not x.is_dense:
            follows = (x.pitch or 0) * x.itemsize in each.strides
            require(follows, f"its tensor map takes {each.tensor} for a dense tensor")
