"""How far an output may be from the truth, and still be right. It needs nothing but NumPy."""

from autotune.accuracy.cancellation import allowing_for_cancellation, disagreement
from autotune.accuracy.expected import Arrays, Expected, HostArray, blind_spot, conformed

__all__ = [
    "Arrays",
    "Expected",
    "HostArray",
    "allowing_for_cancellation",
    "blind_spot",
    "conformed",
    "disagreement",
]
