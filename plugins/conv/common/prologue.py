"""The prologue as a pass of its own, ahead of any forward algorithm. See prologue.cuh."""

import math
from pathlib import Path
from typing import Any

from autotune import Algorithm, Device, Divisor, Launch, Plan, Source, ctype
from autotune.plugins.conv.common.copies import Copies
from autotune.plugins.conv.common.geometry import ceil_div, geometry_of
from autotune.plugins.conv.problems import WithPrologue

_SOURCE = Source(Path(__file__).with_name("prologue.cu"))
_THREADS = 256


def macros(conv: WithPrologue) -> dict[str, Any]:
    return {"GATED": conv.gated, "INPUT_ACTIVATION": conv.input_activation or "none"}


def before(plain: Plan, conv: WithPrologue, device: Device) -> Plan:
    """`plain` is a plan for the layer without its prologue."""
    geometry = geometry_of(conv)
    vector = geometry.vector(conv.in_channels, device)
    if device.alignment < 16:  # The factors may be of a wider type, and no better aligned.
        vector = 1
    kernel = _SOURCE.kernel(
        "conv_prologue",
        DTYPE=ctype(conv.stored_dtype),
        INDEX=ctype(geometry.index.__name__),
        VECTOR=vector,
        THREADS=_THREADS,
        **macros(conv),
    )
    vectors, (scale, shift, *_) = conv.input.size // vector, (*conv.factors, None)
    divisors = Divisor(conv.in_channels // vector), Divisor(math.prod(conv.size))
    sizes = geometry.index(vectors), *divisors, geometry.pitches["x"]
    args = "x", scale, shift, "scaled_x", sizes
    launch = Launch(kernel, ceil_div(vectors, _THREADS), _THREADS, args, overlap=True)
    return Copies([launch], {"scaled_x": conv.input}, {"x": "scaled_x"}).before(plain)


def algorithm(forward: Algorithm) -> Algorithm:
    def plan(conv: WithPrologue, device: Device, **params: Any) -> Plan:
        return before(forward.plan(conv.plain, device, **params), conv, device)

    return Algorithm(plan, forward.space, estimate=forward.estimate)
