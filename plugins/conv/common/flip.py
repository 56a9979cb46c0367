"""The data gradient at stride 1, as a forward pass under flipped weights."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from autotune import Algorithm, Device, Launch, Plan, Source, require
from autotune.plugins.common.cost import CostedPlan
from autotune.plugins.common.epilogue import Epilogue
from autotune.plugins.conv.common.geometry import (
    INDEX32_LIMIT,
    ceil_div,
    geometry_of,
)
from autotune.plugins.conv.problems import Conv, DataGradient, Flipped, Forward

_FLIP = Source(Path(__file__).with_name("flip.cu"))
_SIDE, _ROWS = 32, 8


def algorithm(forward: Algorithm) -> Algorithm:
    """The data gradient by a forward algorithm whose plan also takes its `operands` by name."""

    def plan(conv: DataGradient, device: Device, **params: Any) -> Plan:
        require(
            _has_forward_twin(conv), "it is no forward pass: see the stride, padding and groups"
        )
        twin = _forward_twin(conv)
        operands = geometry_of(conv).operands
        operands = operands[0], "flipped", *operands[2:]
        twin_plan = forward.plan(twin, device, **params, operands=operands)
        assert isinstance(twin_plan, CostedPlan)
        launches = [flip(conv), *twin_plan.launches]
        return CostedPlan.of(Plan(launches, {"flipped": twin.weight}), twin_plan.main)

    return Algorithm(plan, forward.space)


def flip(conv: Conv) -> Launch:
    kernel = geometry_of(conv).kernel(_FLIP, "conv_flip", SIDE=_SIDE, ROWS=_ROWS)
    grid = ceil_div(conv.in_channels, _SIDE), ceil_div(conv.out_channels, _SIDE), conv.taps
    return Launch(kernel, grid, (_SIDE, _ROWS), ("weight", "flipped"), overlap=True)


def _has_forward_twin(conv: DataGradient) -> bool:
    narrow = all(
        padding < extent for padding, extent in zip(conv.padding, conv.extent, strict=True)
    )
    padded = map(sum, zip(conv.size, conv.extent, strict=True))
    if max(padded) >= INDEX32_LIMIT:
        return False
    return narrow and max(conv.stride) == conv.groups == 1 and not any(conv.end_padding)


@lru_cache(maxsize=64)
def _forward_twin(conv: DataGradient) -> Forward:
    pairs = zip(conv.extent, conv.padding, strict=True)
    return (Flipped if conv.confines_infinite_weights else Forward)(
        batch=conv.batch,
        size=conv.out_size,
        in_channels=conv.out_channels,
        out_channels=conv.in_channels,
        kernel_size=conv.kernel_size,
        padding=tuple(extent - 1 - padding for extent, padding in pairs),
        dilation=conv.dilation,
        dtype=conv.dtype,
        **(conv.epilogue_fields if isinstance(conv, Epilogue) else {}),
    )
