"""Copies of operands whose channels are padded to the 16 bytes that a tensor map needs."""

import dataclasses
import math
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from autotune import (
    Algorithm,
    Device,
    Divisor,
    Launch,
    Plan,
    Source,
    Tensor,
    ctype,
    require,
)
from autotune.plugins.conv.common.copies import Copies
from autotune.plugins.conv.common.geometry import INDEX32_LIMIT, ceil_div, geometry_of
from autotune.plugins.conv.problems import Conv, DataGradient

_SOURCE = Source(Path(__file__).with_name("padded.cu"))
_THREADS = 256
_WORD_BYTES, _SECTOR_BYTES = 16, 32


def padded_channels(channels: int, itemsize: int) -> int:
    """Rows that have to be copied anyway get whole sectors, which the L2 serves faster."""
    size = channels * itemsize
    unit = _SECTOR_BYTES if size % _WORD_BYTES and size > _WORD_BYTES else _WORD_BYTES
    return ceil_div(size, unit) * unit // itemsize


def padding_of(conv: Conv, device: Device, wanted: Mapping[str, Tensor]) -> Copies:
    """One launch that pads up to two operands, each along one axis, to their `wanted` shapes."""
    inputs, copies, workspace, vector = conv.tensors().inputs, [], {}, _WORD_BYTES
    for name, padded in wanted.items():
        tensor = inputs[name]
        if padded.shape == tensor.shape:
            continue
        # All that follows the padded axis is part of a row.
        axis = 0 if padded.shape[0] > tensor.shape[0] else -1
        row, padded_row = math.prod(tensor.shape[axis:]), math.prod(padded.shape[axis:])
        require(padded.size < INDEX32_LIMIT, "there are too many elements to pad")
        words, row_words = padded.nbytes // _WORD_BYTES, padded_row * tensor.itemsize // _WORD_BYTES
        sizes = row, Divisor(row_words), words, ceil_div(words, _THREADS)
        copies.append((name, f"padded_{name}", *sizes))
        workspace[f"padded_{name}"] = padded
        vector = min(vector, geometry_of(conv).vector(row, device))
    if not copies:
        return Copies([], {}, {})
    kernel = _SOURCE.kernel(
        "conv_pad_channels", DTYPE=ctype(conv.stored_dtype), VECTOR=vector, THREADS=_THREADS
    )
    blocks = sum(copy[-1] for copy in copies)
    launch = Launch(kernel, blocks, _THREADS, (copies[0], copies[-1]), overlap=True)
    return Copies([launch], workspace, {name: copy for name, copy, *_ in copies})


def algorithm(aligned: Algorithm) -> Algorithm:
    """A forward pass or a data gradient over any number of source channels."""

    def plan(conv: Conv, device: Device, **params: Any) -> Plan:
        twin = _padded_twin(conv)
        if twin is conv:
            return aligned.plan(conv, device, **params)
        twin_plan = aligned.plan(twin, device, **params)
        operands = {name: twin.tensors().inputs[name] for name in geometry_of(conv).operands[:2]}
        return padding_of(conv, device, operands).before(twin_plan)

    return Algorithm(plan, aligned.space)


@lru_cache(maxsize=64)
def _padded_twin(conv: Conv) -> Conv:
    field = "out_channels" if isinstance(conv, DataGradient) else "in_channels"
    channels = getattr(conv, field)
    padded = padded_channels(channels, conv.input.itemsize)
    require(conv.taps * padded < INDEX32_LIMIT, "the padded filters would be too large")
    changes: dict[str, Any] = {field: padded}
    return conv if padded == channels or conv.groups > 1 else dataclasses.replace(conv, **changes)
