"""What a call's arrays must satisfy. Each is known by its label: an input's name, or `out`."""

from collections.abc import Mapping, Sequence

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


def _described(adapter: ArrayAdapter, ordinal: int) -> str:
    return f"{adapter.name} on {'the CPU' if ordinal == HOST else device_name(ordinal)}"
