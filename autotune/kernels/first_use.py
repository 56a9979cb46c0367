"""Compares two configs on copies of a call's data, in the caller's process and on its stream."""

import itertools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from autotune.accuracy import Arrays, HostArray, blind_spot, disagreement
from autotune.contract import Array, Config, Tolerance
from autotune.kernels.arguments import Arguments
from autotune.kernels.buffers import POISON, Buffer, by_field

Launch = Callable[[Config, dict[str, Any]], object]
"""Launches a config on arguments by name."""

_LEAST_GUARD, _MOST_GUARD = 1 << 16, 1 << 23
_GUARD_ALIGNMENT = 512
# An overrun may copy an input's guard, so each output's is another byte. These make floats of
# moderate size, which any arithmetic changes.
_OUTPUT_GUARDS = range(0x34, 0x44)


def compare_configs(
    arguments: Arguments,
    launch: Launch,
    config: Config,
    first: Config,
    tolerance: Tolerance,
    unchecked: Collection[str] = (),
) -> tuple[str | None, bool]:
    """How `config` differs from `first`, if it does, and whether this data could have shown it."""
    buffers = arguments.buffers
    read = {name: buffer for name, buffer in buffers.items() if not buffer.is_output}
    inputs = _fields({name: x.adapter.to_host(x.array) for name, x in read.items()})
    guards = dict(zip(arguments.written, itertools.cycle(_OUTPUT_GUARDS)))
    overrun: list[str] = []

    def run(config: Config, inputs: Arrays) -> Arrays:
        copies = {
            name: _GuardedCopy(x, inputs, guards.get(name, POISON)) for name, x in buffers.items()
        }
        launch(config, arguments.replaced({name: copy.array for name, copy in copies.items()}))
        results = {name: copies[name].download() for name in arguments.written}
        overrun[:] = (name for name, (_, is_intact) in results.items() if not is_intact)
        return _fields({name: x for name, (x, _) in results.items() if name not in unchecked})

    truth = run(first, inputs)
    complaint = disagreement(lambda jittered: run(config, jittered), inputs, truth, tolerance)
    if overrun:
        complaint = f"it writes outside {overrun[0]}"
    return complaint, not blind_spot(inputs, truth, unchecked)


class _GuardedCopy:
    """An array like the caller's, amid guard bytes, so that a stray write is seen and harmless."""

    def __init__(self, buffer: Buffer, inputs: Arrays, guard: int) -> None:
        self._buffer, self._guard, tensor, like = buffer, guard, buffer.tensor, buffer.array
        band = min(max(tensor.nbytes, _LEAST_GUARD), _MOST_GUARD)
        self._start = band + -band % _GUARD_ALIGNMENT
        size = 2 * self._start + tensor.nbytes
        staged = np.full(size + -size % _GUARD_ALIGNMENT, guard, np.uint8)
        elements = self._elements(staged)
        if buffer.is_output:
            _fill(elements, POISON)
        else:
            for label, field in by_field(buffer.name, elements).items():
                field[...] = inputs[label]
        self._memory: Array = buffer.adapter.from_host(staged, like)
        offset = self._start + tensor.offset
        self.array = buffer.adapter.view(self._memory, offset, like, elements.strides)

    def download(self) -> tuple[HostArray, bool]:
        """The array's values, and whether all around them is as it was."""
        staged = self._buffer.adapter.to_host(self._memory)
        elements = self._elements(staged)
        values = elements.copy()
        _fill(elements, self._guard)
        return values, bool(staged.min() == staged.max())

    def _elements(self, staged: HostArray) -> HostArray:
        buffer, offset = self._buffer, self._start + self._buffer.tensor.offset
        return np.ndarray(buffer.shape, buffer.element, staged, offset, buffer.strides)


def _fill(elements: HostArray, byte: int) -> None:
    elements[..., None].view(np.uint8)[...] = byte


def _fields(arrays: Mapping[str, HostArray]) -> dict[str, HostArray]:
    """Dense arrays of numbers, in the machine's byte order."""
    return {
        label: np.asarray(field, field.dtype.newbyteorder("="), order="C")
        for name, values in arrays.items()
        for label, field in by_field(name, values).items()
    }
