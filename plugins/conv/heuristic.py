"""The configs for problems that have not been tuned."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from autotune import AutotuneError, Config, Device, Plan
from autotune.plugins.conv.algorithms.depthwise import forward as depthwise
from autotune.plugins.conv.algorithms.depthwise import weight_gradient as depthwise_weights
from autotune.plugins.conv.algorithms.direct import plan as direct
from autotune.plugins.conv.algorithms.implicit_gemm import plan as gemm
from autotune.plugins.conv.algorithms.patch import plan as patch
from autotune.plugins.conv.algorithms.wgmma_sm90 import forward as wgmma
from autotune.plugins.conv.algorithms.wgmma_sm90 import weight_gradient as wgmma_weights
from autotune.plugins.conv.common.cost import estimate_ns
from autotune.plugins.conv.common.geometry import INDEX32_LIMIT
from autotune.plugins.conv.problems import Conv, WeightGradient

_BORROWING_MARGIN = 1.1
_SCALES = ((4, 8), (16, 8), (32, 8), (4, 32), (32, 32))  # each a batch and an output's side


class Heuristic:
    """Chooses by the cost models, from a shortlist: a layer's best config at each of a few scales.

    Every batch and image size of a layer takes a config from that list, and so needs few compiles.
    """

    def __init__(self, plan: Callable[[Conv, Device, Config], Plan]) -> None:
        self._plan = plan
        self._ranking = lru_cache(maxsize=1024)(self._rank_likely)

    def defaults(self, conv: Conv, device: Device) -> Iterator[Config]:
        """The best config on the shortlist, then the other likely ones for a search to try."""
        yield from list(self._shortlist(conv, device))[:1]
        likely = self._ranking(conv, device)
        yield from likely
        if not (likely and device.is_gpu):
            yield from list(self._rank(conv, device, direct.ranked(conv, device)))[:1]

    def borrows(self, conv: Conv, device: Device, plan: Plan) -> bool:
        """Whether a neighbour's plan is modelled to be about as fast here as the default."""
        if not device.is_gpu:
            return True
        defaults = self._shortlist(conv, device) or self._ranking(conv, device)
        default_ns = min(defaults.values(), default=math.inf)
        return estimate_ns(conv, plan) <= _BORROWING_MARGIN * default_ns

    def _shortlist(self, conv: Conv, device: Device) -> dict[Config, float]:
        rankings = (self._ranking(scaled, device) for scaled in _at_scales(conv))
        best = [next(iter(ranking)) for ranking in rankings if ranking]
        if isinstance(conv, WeightGradient):
            best += [other for config in best for other in gemm.with_long_splits(config)]
        return self._rank(conv, device, best)

    def _rank_likely(self, conv: Conv, device: Device) -> dict[Config, float]:
        return self._rank(conv, device, _likely(conv, device))

    def _rank(self, conv: Conv, device: Device, configs: Iterable[Config]) -> dict[Config, float]:
        """The estimate of each config that is accepted, with the fastest first."""
        estimates = {}
        for config in configs:
            with contextlib.suppress(AutotuneError):
                estimates[config] = estimate_ns(conv, self._plan(conv, device, config))
        return dict(sorted(estimates.items(), key=lambda item: item[1]))


def _likely(conv: Conv, device: Device) -> Iterable[Config]:
    """Configs of the algorithms that suit the problem. Not all are accepted."""
    weights = isinstance(conv, WeightGradient)
    if conv.is_depthwise:
        return depthwise_weights.LIKELY if weights else depthwise.LIKELY
    if not device.is_gpu:  # the CPU back end only emulates tensor cores
        return ()
    special = wgmma_weights.LIKELY if weights else (*wgmma.LIKELY, *patch.LIKELY)
    return *special, *gemm.likely(conv, device)


def _at_scales(conv: Conv) -> Iterator[Conv]:
    for batch, side in _SCALES:
        outputs = round(side ** (2 / len(conv.size)))
        axes = zip(conv.stride, conv.extent, conv.padding, strict=True)
        size = tuple(
            max((outputs - 1) * stride + extent - 2 * padding, 1)
            for stride, extent, padding in axes
        )
        if batch * math.prod(size) < INDEX32_LIMIT:  # a huge stride or window exceeds it
            with contextlib.suppress(ValueError):
                yield dataclasses.replace(conv, batch=batch, size=size)
