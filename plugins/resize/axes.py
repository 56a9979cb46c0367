"""Where each output of one axis lies among its inputs, by PyTorch's rules."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

RADII = {"nearest": 0, "linear": 1, "cubic": 2, "lanczos": 3}

_EXACT_IN_FLOAT32 = 2**22  # Up to here, an estimate in float32 is at most one pixel off.
_SLACK = 1e-9


@dataclass(frozen=True)
class Axis:
    inputs: int
    outputs: int
    ratio: float = 1.0
    """The step from one output to the next, in inputs."""
    shift: float = 0.0
    """An output lies at `ratio * output + shift`, or the nearest at `ratio * (output + shift)`."""
    stretch: float = 1.0
    """How much antialiasing widens the filter."""

    @property
    def fits_float32(self) -> bool:
        return max(self.inputs, self.outputs) <= _EXACT_IN_FLOAT32

    @property
    def argument(self) -> tuple[float, ...]:
        inverse = 1 / self.ratio if self.ratio else 0.0
        return self.ratio, self.shift, inverse, self.stretch, self.inputs, self.outputs

    def nearest(self, dtype: str) -> np.ndarray[Any, Any]:
        """The input that each output copies, with positions rounded to `dtype`."""
        number = np.dtype(dtype).type
        positions = (np.arange(self.outputs, dtype=dtype) + number(self.shift)) * number(self.ratio)
        return np.asarray(np.minimum(positions.astype(np.int64), self.inputs - 1))

    def width(self, radius: int, transposed: bool) -> int:
        """The most inputs that weigh in one output, or the reverse.

        Where rounding lets one more in, it lies on the filter's end, and its weight is zero.
        """
        reach = 2 * radius * self.stretch
        if not transposed:
            return math.ceil(reach - _SLACK)
        return math.ceil(reach / self.ratio - _SLACK) if self.ratio else self.outputs

    def most_inputs(self, radius: int) -> int:
        """A bound on the inputs that one output reads."""
        return min(math.ceil(2 * radius * self.stretch) + 1, self.inputs)

    def most_outputs(self, radius: int) -> int:
        """A bound on the outputs that read one input."""
        reach = max(2 * radius * self.stretch, 1)
        return min(math.ceil(reach / self.ratio) + 2, self.outputs) if self.ratio else self.outputs
