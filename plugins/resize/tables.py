"""The spans and weights of bands.cuh, and the launch that fills them."""

from collections.abc import Sequence
from typing import Any

from autotune import Launch, Tensor
from autotune.plugins.resize.layout import ceil_div, filter_macros, real_dtype, source
from autotune.plugins.resize.problems import Resize

_WEIGHTS = source("weights.cu")
_THREADS = 128
_SPAN_BYTES = 8


class Tables:
    """An axis's table lists the inputs of each output, or if `transposed` the reverse."""

    def __init__(self, problem: Resize, transposed: Sequence[bool]) -> None:
        self._bands: dict[int | None, tuple[int, ...]] = {None: (0, 0, 1, 0)}
        self.workspace: dict[str, Tensor] = {}
        self.launches: list[Launch] = []
        if problem.filter == "nearest" or not transposed:
            return
        real, weights = Tensor((), real_dtype(problem)), 0
        for number, axis in enumerate(problem.axes):
            size = axis.inputs if transposed[number] else axis.outputs
            most = (axis.most_outputs if transposed[number] else axis.most_inputs)(problem.radius)
            taps = 4 * ceil_div(most, 4)
            spans = (weights + size * taps) * real.itemsize // _SPAN_BYTES
            self._bands[number] = spans, weights, size, taps
            weights += size * taps + 4 * ceil_div(size * _SPAN_BYTES, 4 * real.itemsize)
        self.workspace["weights"] = Tensor((weights,), real.dtype)

        rank = len(problem.axes)
        numbers = [number % rank for number in range(3)]
        largest = max(size * taps for *_, size, taps in self._bands.values())
        bits = sum(flag << number for number, flag in enumerate(transposed))
        args = self.argument(numbers), (tuple(problem.axes[n].argument for n in numbers), bits)
        grid = ceil_div(largest, _THREADS), rank
        kernel = _WEIGHTS.kernel("resize_weights", **filter_macros(problem))
        self.launches.append(Launch(kernel, grid, _THREADS, args, overlap=True))

    def argument(self, axes: Sequence[int | None]) -> tuple[Any, ...]:
        weights = "weights" if self.workspace else None
        return weights, tuple(self._bands.get(axis, self._bands[None]) for axis in axes)
