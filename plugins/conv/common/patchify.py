"""Windows that tile a row without overlap, as single pixels with more channels."""

import dataclasses
from functools import lru_cache
from typing import Any

from autotune import Algorithm, Device, Plan
from autotune.plugins.common.epilogue import Epilogue
from autotune.plugins.conv.problems import Conv, DataGradient


@lru_cache(maxsize=64)
def merged(conv: Conv) -> Conv:
    """The same tensors with each window's width merged into the channels, if those are too few for
    16-byte copies. Any other problem is returned as it is."""
    if isinstance(conv, DataGradient) and isinstance(conv, Epilogue):
        return conv  # its epilogue goes by the channels that would be merged
    width = conv.kernel_size[-1]
    tiled = conv.stride[-1] == conv.extent[-1] == width > 1 and conv.size[-1] % width == 0
    unpadded = conv.padded_size[-1] == conv.size[-1]
    if not (
        tiled and unpadded and conv.groups == 1 and conv.in_channels * conv.input.itemsize % 16
    ):
        return conv
    return dataclasses.replace(
        conv,
        size=(*conv.size[:-1], conv.size[-1] // width),
        in_channels=conv.in_channels * width,
        kernel_size=(*conv.kernel_size[:-1], 1),
        stride=(*conv.stride[:-1], 1),
    )


def algorithms(plain: dict[str, Algorithm]) -> dict[str, Algorithm]:
    """The algorithms, each given the `merged` problem."""

    def merging(algorithm: Algorithm) -> Algorithm:
        def plan(conv: Conv, device: Device, **params: Any) -> Plan:
            return algorithm.plan(merged(conv), device, **params)

        return Algorithm(plan, algorithm.space)

    return {name: merging(algorithm) for name, algorithm in plain.items()}
