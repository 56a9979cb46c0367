"""What a call's arrays must satisfy. Each is known by its label: an input's name, or `out`."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from autotune.contract import Array, Signature, Tensor
from autotune.dispatch.arrays import HOST, ArrayAdapter, adapter_for, device_name


def out_labels(count: int) -> list[str]:
    return ["out"] if count == 1 else [f"out[{index}]" for index in range(count)]


def common_location(arrays: Mapping[str, Array]) -> tuple[ArrayAdapter, int]:
    """The adapter and the device that all of a call's arrays must share."""
    locations = {}
    for label, array in arrays.items():
        adapter = adapter_for(label, array)
        locations[label] = adapter, adapter.ordinal(array)
    if not locations:
        raise TypeError("out must be an array, since no other argument says which device to use")
    (first, location), *others = locations.items()
    for label, other in others:
        if other != location:
            error = ValueError if other[0] is location[0] else TypeError
            raise error(
                f"{label} is a {_described(*other)}, but {first} is a {_described(*location)}"
            )
    return location


def require_tensors(expected: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> None:
    for label, tensor in expected.items():
        if label not in given:
            raise TypeError(f"{label} must be an array, not None")
        if given[label].dtype != tensor.dtype:
            raise TypeError(f"{label} must have dtype {tensor.dtype}, not {given[label].dtype}")
        if given[label].shape != tensor.shape:
            raise ValueError(f"{label} must have shape {tensor.shape}, not {given[label].shape}")


def require_scalars(signature: Signature, given: Sequence[str]) -> None:
    if set(given) != signature.scalars.keys():
        raise TypeError(f"the scalars must be {list(signature.scalars)}, not {list(given)}")


def require_writable(label: str, adapter: ArrayAdapter, array: Array) -> None:
    if not adapter.is_writable(array):
        raise ValueError(f"{label} is read-only or broadcast, and cannot be written")


def span_of(adapter: ArrayAdapter, array: Array) -> range:
    """The offsets from the array's address of all bytes from its lowest to its highest."""
    if not all(array.shape):
        return range(0)
    axes = zip(array.shape, adapter.strides(array), strict=True)
    reaches = [(size - 1) * stride for size, stride in axes]
    low, high = (sum(bound(reach, 0) for reach in reaches) for bound in (min, max))
    return range(low, high + array.itemsize)


def share_memory(adapter: ArrayAdapter, first: Array, second: Array) -> bool:
    """Views may interleave without sharing a byte. NumPy can tell, and reads none of them."""

    def stand_in(array: Array) -> np.ndarray[Any, Any]:
        layout = {"shape": tuple(array.shape), "strides": adapter.strides(array)}
        memory = {"data": (adapter.address(array), True), "typestr": f"|V{array.itemsize}"}
        return np.asarray(SimpleNamespace(__array_interface__={**layout, **memory, "version": 3}))

    return np.shares_memory(stand_in(first), stand_in(second))


def _described(adapter: ArrayAdapter, ordinal: int) -> str:
    return f"{adapter.name} on {'the CPU' if ordinal == HOST else device_name(ordinal)}"
