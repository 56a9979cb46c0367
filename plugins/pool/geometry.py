"""Where the windows lie along one spatial axis."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class SlidingAxis:
    size: int
    kernel: int
    stride: int
    padding: int = 0
    dilation: int = 1
    ceil_mode: bool = False

    @property
    def extent(self) -> int:
        """The distance that one window covers."""
        return self.dilation * (self.kernel - 1) + 1

    @property
    def outputs(self) -> int:
        slack = self.size + 2 * self.padding - self.extent
        last = -(-slack // self.stride) if self.ceil_mode else slack // self.stride
        starts_past_the_input = last * self.stride >= self.size + self.padding
        return last if starts_past_the_input else last + 1

    @property
    def most_taps(self) -> int:
        return self.kernel

    @property
    def reach(self) -> int:
        """The largest number in this axis's window arithmetic."""
        return self.size + 2 * self.padding + self.extent + self.stride

    @property
    def leaves_the_input(self) -> bool:
        return self.padding > 0 or (self.outputs - 1) * self.stride + self.extent > self.size

    def spans(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each window's first coordinate inside the input, and how many of its taps are inside."""
        starts = np.arange(self.outputs) * self.stride - self.padding
        firsts = np.where(starts < 0, starts % self.dilation, starts)
        ends = np.minimum(starts + self.extent, self.size)
        return firsts, -((firsts - ends) // self.dilation)

    def padded_counts(self) -> NDArray[np.int64]:
        """Each window's taps in the input or its padding. A ceil-mode overhang is neither."""
        room = self.size + 2 * self.padding - np.arange(self.outputs) * self.stride
        return np.minimum(room, self.kernel)

    def validate(self) -> None:
        if self.padding > self.kernel // 2:
            raise ValueError(
                f"padding must be at most half of kernel_size {self.kernel}, not {self.padding}"
            )
        if self.outputs < 1:
            raise ValueError(
                f"kernel_size {self.kernel} with dilation {self.dilation} is larger than "
                f"an input of {self.size} with padding {self.padding}"
            )
        # Only taps further apart than the input is long can step over it.
        if self.dilation > self.size and self.spans()[1].min() < 1:
            raise ValueError(
                f"with dilation {self.dilation} and padding {self.padding}, "
                f"a window has no tap inside an input of {self.size}"
            )


@dataclass(frozen=True)
class AdaptiveAxis:
    """Window `i` runs from `floor(i * size / outputs)` to `ceil((i + 1) * size / outputs)`."""

    size: int
    outputs: int
    dilation = 1

    @property
    def most_taps(self) -> int:
        return min(self.size // self.outputs + 2, self.size)

    @property
    def reach(self) -> int:
        return (self.size + 1) * (self.outputs + 1)

    def spans(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        edges = np.arange(self.outputs + 1) * self.size
        firsts = edges[:-1] // self.outputs
        return firsts, -(-edges[1:] // self.outputs) - firsts

    def padded_counts(self) -> NDArray[np.int64]:
        return self.spans()[1]


Axis = SlidingAxis | AdaptiveAxis
