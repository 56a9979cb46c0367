"""A tensor's buffer, with guard bands before it, after it and between its rows."""

import numpy as np

from autotune.backends.protocol import Backend, Memory
from autotune.contract import WIDEST_ALIGNMENT, Tensor
from autotune.measure.compare import Comparer
from autotune.measure.operands import convert

_BAND_BYTES = 4096


class Guarded:
    """Its `body` is aligned to exactly `alignment` bytes, if that is less than the widest."""

    def __init__(self, backend: Backend, tensor: Tensor, alignment: int = WIDEST_ALIGNMENT) -> None:
        self._backend, self._tensor = backend, tensor
        start = _BAND_BYTES + alignment
        end = start + tensor.span_bytes
        memory = backend.allocate(end + _BAND_BYTES)
        self.body = memory.part(start, end - start)
        self._bands = {
            "before the start": memory.part(0, start),
            "past the end": memory.part(end, _BAND_BYTES),
        }

    def guard(self, byte: int, is_written: bool) -> None:
        """Fill the bands. An input keeps what is between its rows, and is checked as a whole."""
        self._byte, self._marked = byte, None
        for band in self._bands.values():
            self._backend.fill(band, byte)
        if is_written and not self._tensor.is_dense:
            self._marked = self._backend.allocate(self.body.nbytes)
            self._backend.fill(self._marked, byte)
            self._copy_elements(self._marked)
            self._backend.copy(self.body, self._marked)

    def breach(self, comparer: Comparer, name: str) -> str | None:
        """Where something has been written since `guard`, if it was no element."""
        for where, band in self._bands.items():
            if (self._backend.download(band, np.dtype(np.uint8)) != self._byte).any():
                return f"{where} of {name}"
        if self._marked:
            self._copy_elements(self._marked)
            if (verdict := comparer.identical(self.body, self._marked)).bad:
                index = index_near(verdict.first_bad, self._tensor)
                return f"between the rows of {name}, near {name}{index}"
        return None

    def _copy_elements(self, target: Memory) -> None:
        convert(self._backend, self.body, self._tensor, target, self._tensor)


def index_near(offset: int, tensor: Tensor) -> list[int]:
    """The index of the last element that starts no later than this many bytes in."""
    index, rest = [0] * len(tensor.shape), offset // tensor.itemsize
    for axis, stride in sorted(enumerate(tensor.stride()), key=lambda each: -each[1]):
        index[axis] = min(rest // stride, tensor.shape[axis] - 1) if stride else 0
        rest -= index[axis] * stride
    return index
