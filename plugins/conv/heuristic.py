"""The configs for problems that have not been tuned."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from autotune import AutotuneError, Config, Device, Plan
from autotune.plugins.conv import (
    depthwise,
    depthwise_weights,
    direct,
    gemm,
    hopper,
    hopper_weights,
    patch,
)
from autotune.plugins.conv.estimate import estimate_ns
from autotune.plugins.conv.layout import NARROW_LIMIT
from autotune.plugins.conv.problems import Conv, WeightGradient

_BORROWING_MARGIN = 1.1
_SCALES = ((4, 8), (16, 8), (32, 8), (4, 32), (32, 32))  # a batch, and the side of its outputs


class Heuristic:
    """Each layer has a menu: the best config at each of a few scales. Whatever batch and image
    sizes it is called with, it takes one of those, and so needs few compiles."""

    def __init__(self, plan: Callable[[Conv, Device, Config], Plan]) -> None:
        self._plan = plan
        self._ranking = lru_cache(maxsize=1024)(self._rank_likely)

    def defaults(self, conv: Conv, device: Device) -> Iterator[Config]:
        """The best on the menu. A search goes on to the other likely configs."""
        yield from list(self._menu(conv, device))[:1]
        likely = self._ranking(conv, device)
        yield from likely
        if not (likely and device.is_gpu):
            yield from list(self._rank(conv, device, direct.ranked(conv, device)))[:1]

    def borrows(self, conv: Conv, device: Device, plan: Plan) -> bool:
        """A tile that fills the device for one shape may leave half of it idle for the next."""
        if not device.is_gpu:
            return True
        defaults = self._menu(conv, device) or self._ranking(conv, device)
        default_ns = min(defaults.values(), default=math.inf)
        return estimate_ns(conv, device, plan) <= _BORROWING_MARGIN * default_ns

    def _menu(self, conv: Conv, device: Device) -> dict[Config, float]:
        rankings = (self._ranking(scaled, device) for scaled in _at_scales(conv))
        best = [next(iter(ranking)) for ranking in rankings if ranking]
        if isinstance(conv, WeightGradient):
            best += [other for config in best for other in gemm.with_long_splits(config)]
        return self._rank(conv, device, best)

    def _rank_likely(self, conv: Conv, device: Device) -> dict[Config, float]:
        return self._rank(conv, device, _likely(conv, device))

    def _rank(self, conv: Conv, device: Device, configs: Iterable[Config]) -> dict[Config, float]:
        """The estimates of those that are accepted, the fastest first."""
        estimates = {}
        for config in configs:
            with contextlib.suppress(AutotuneError):
                estimates[config] = estimate_ns(conv, device, self._plan(conv, device, config))
        return dict(sorted(estimates.items(), key=lambda item: item[1]))


def _likely(conv: Conv, device: Device) -> Iterable[Config]:
    """Configs of the algorithms that suit the problem. Not all are accepted."""
    weights = isinstance(conv, WeightGradient)
    if conv.is_depthwise:
        return depthwise_weights.LIKELY if weights else depthwise.LIKELY
    if not device.is_gpu:  # the host only imitates tensor cores
        return ()
    special = hopper_weights.LIKELY if weights else (*hopper.LIKELY, *patch.LIKELY)
    return *special, *gemm.likely(conv, device)


def _at_scales(conv: Conv) -> Iterator[Conv]:
    for batch, side in _SCALES:
        outputs = round(side ** (2 / len(conv.size)))
        axes = zip(conv.stride, conv.extent, conv.padding, strict=True)
        size = tuple(
            max((outputs - 1) * stride + extent - 2 * padding, 1)
            for stride, extent, padding in axes
        )
        if batch * math.prod(size) < NARROW_LIMIT:  # which a huge stride or window would pass
            with contextlib.suppress(ValueError):
                yield dataclasses.replace(conv, batch=batch, size=size)
