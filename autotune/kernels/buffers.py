"""A caller's array, as the dense buffer that a kernel is checked and timed on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from autotune.accuracy import HostArray
from autotune.backends.pointers import UserTensor, fields_of
from autotune.contract import DTYPES, WIDEST_ALIGNMENT, Array, numpy_dtype
from autotune.dispatch.arrays import adapter_for
from autotune.dispatch.operands import span_of
from autotune.kernels.problem import LAYOUT, Operand

POISON = 0xFF
"""Floats that are made of this byte are NaN."""


class Buffer:
    """Mostly the array itself. Two kinds of array are `packed` into another shape.

    A strided array's buffer is flat, runs from its lowest element to its highest, and keeps its
    alignment. An array of structs has a last axis for the fields, or for the bytes if they differ.
    """

    def __init__(self, name: str, array: Array, *, is_strided: bool, is_output: bool) -> None:
        self.name, self.array, self.is_output = name, array, is_output
        self.adapter = adapter = adapter_for(name, array)
        self.shape, self.span = tuple(map(int, array.shape)), span_of(adapter, array)
        self.element, dtype = _element(name, array)
        self._parts = self.element.itemsize // numpy_dtype(dtype).itemsize
        self.is_mixed = any(field != dtype for _, field in fields_of(self.element))
        misalignment = (adapter.address(array) + self.span.start) % WIDEST_ALIGNMENT
        is_usual = adapter.is_contiguous(array) and not misalignment
        self.strides: tuple[int, ...] | None = None
        """In bytes, unless the buffer has the elements in order."""
        offset, shape = 0, (*self.shape, self._parts) if self.element.names else self.shape
        if is_strided and self.span and not is_usual:
            self.strides, offset = adapter.strides(array), misalignment - self.span.start
            shape = ((offset + self.span.stop) // numpy_dtype(dtype).itemsize,)
        self.tensor = UserTensor(shape, dtype, element=self.element, offset=offset)

    @property
    def operands(self) -> Iterator[Operand]:
        yield Operand(self.name, self.tensor.dtype, self.shape)
        if self.strides:
            layout = self.tensor.offset % WIDEST_ALIGNMENT, self.strides
            yield Operand(self.name, f"{LAYOUT} of strides", layout)
        if self.element.names:
            fields = tuple((offset, field.name) for offset, field in fields_of(self.element))
            yield Operand(self.name, f"{LAYOUT} of fields", (self.element.itemsize, fields))

    @property
    def has_gaps(self) -> bool:
        """Whether a kernel that writes every element may leave some of the buffer unwritten."""
        return bool(self.strides) or self.is_mixed

    def before_launch(self, is_written: bool) -> HostArray:
        """The buffer's contents. An output's are poison."""
        if self.is_output:
            return self._poison()
        values = self.adapter.to_host(self.array)
        if not (self.strides and is_written):
            return self.packed(values, self._poison() if self.strides else None)
        # Arithmetic on poison would leave a stray update unnoticed.
        filler = np.resize(self.packed_elements(values), self.tensor.shape)
        return self.packed(values, filler)

    def packed(self, values: HostArray, around: HostArray | None) -> HostArray:
        """A buffer that holds `values`, and in any gaps what `around` holds."""
        if not self.strides:
            return self.packed_elements(values)
        assert around is not None
        # Numbers of a wider type keep it, so that none is wrapped unnoticed.
        buffer = around.astype(
            around.dtype if values.dtype.names else np.result_type(around, values)
        )
        self.unpacked(buffer)[...] = values
        return buffer

    def packed_elements(self, values: HostArray) -> HostArray:
        if not self.element.names:
            return values
        flat = np.ascontiguousarray(values, self.element).reshape(-1)
        return flat.view(numpy_dtype(self.tensor.dtype)).reshape(*self.shape, self._parts)

    def unpacked(self, buffer: HostArray) -> HostArray:
        """The array's elements, as a view of the buffer."""
        element = self.element if self.element.names else buffer.dtype
        if not self.strides:
            return buffer.reshape(-1).view(element).reshape(self.shape)
        offset, *strides = (
            nbytes // self.tensor.itemsize * buffer.itemsize
            for nbytes in (self.tensor.offset, *self.strides)
        )
        return np.ndarray(self.shape, element, buffer, offset, strides)

    def _poison(self) -> HostArray:
        poison = np.full(self.tensor.nbytes, POISON, np.uint8)
        return poison.view(numpy_dtype(self.tensor.dtype)).reshape(self.tensor.shape)


def by_field(name: str, values: HostArray) -> dict[str, HostArray]:
    """Views of each field of an array of structs, which have tolerances of their own."""
    if not values.dtype.names:
        return {} if values.dtype.type is np.void else {name: values}
    fields = (by_field(f"{name}.{field}", values[field]) for field in values.dtype.names)
    return {label: view for views in fields for label, view in views.items()}


def _element(name: str, array: Array) -> tuple[np.dtype[Any], str]:
    """The array's dtype in NumPy, and that of its buffer."""
    if not getattr(array.dtype, "names", None):
        if (dtype := adapter_for(name, array).tensor(array).dtype) in DTYPES:
            return numpy_dtype(dtype), dtype
    else:
        element = array.dtype.newbyteorder("=")
        fields = [field.name for _, field in fields_of(element)]
        if fields and DTYPES.keys() >= set(fields):
            is_full = len(fields) * numpy_dtype(fields[0]).itemsize == element.itemsize
            return element, fields[0] if is_full and len(set(fields)) == 1 else "uint8"
    raise TypeError(f"{name} has the dtype {array.dtype}, which no kernel can be tuned on")
