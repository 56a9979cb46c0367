"""The configs for problems that have not been tuned."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from autotune import AutotuneError, Config, Device, Plan
from autotune.plugins.conv.algorithms.depthwise import forward as depthwise
from autotune.plugins.conv.algorithms.depthwise import weight_gradient as depthwise_weights
from autotune.plugins.conv.algorithms.depthwise import weight_gradient_mma as depthwise_mma
from autotune.plugins.conv.algorithms.direct import plan as direct
from autotune.plugins.conv.algorithms.implicit_gemm import plan as gemm
from autotune.plugins.conv.algorithms.patch import plan as patch
from autotune.plugins.conv.algorithms.patch import plan_sm90 as patch_sm90
from autotune.plugins.conv.algorithms.patch import weight_gradient as patch_weights
from autotune.plugins.conv.algorithms.wgmma_sm90 import forward_configs as wgmma
from autotune.plugins.conv.algorithms.wgmma_sm90 import weight_gradient_configs as wgmma_weights
from autotune.plugins.conv.algorithms.wgmma_sm90.forward_prologue import can_fuse
from autotune.plugins.conv.common import patchify
from autotune.plugins.conv.common.geometry import INDEX32_LIMIT
from autotune.plugins.conv.estimate import estimate_ns
from autotune.plugins.conv.problems import Conv, Forward, WeightGradient, WithPrologue

# Each is a batch and an output's side, with two to four times the pixels of the one before.
_SCALES = (
    *((1, 7), (1, 14), (4, 14), (32, 7), (4, 28), (32, 14)),
    *((16, 28), (32, 28), (16, 56), (32, 56), (32, 112)),
)
_NEAREST_SCALES = 3
_LEAST_SAVING, _LEAST_SAVING_NS = 0.08, 1000
_LEAST_RANKED_NS = 3000  # A shorter problem seldom saves that, and ranking takes milliseconds.
_WEIGHT_GRADIENT_LEADERS = 3  # The configs that each scale adds to the shortlist.


class Heuristic:
    """Chooses by the cost models, from a shortlist: a layer's best configs at the nearest scales.

    All batch and image sizes of a layer share those scales, and so need few compiles.
    A size gets a config of its own only where that saves much.
    """

    def __init__(self, plan: Callable[[Conv, Device, Config], Plan]) -> None:
        self._plan = plan
        self._dense_ranking = lru_cache(maxsize=1024)(self._rank_likely)

    def defaults(self, conv: Conv, device: Device) -> Iterator[Config]:
        """The best config on the shortlist, then the other likely ones for a search to try."""
        for config, time_ns in itertools.islice(self._shortlist(conv, device).items(), 1):
            if not self._is_beaten(conv, device, time_ns):
                yield config
        likely = self._ranking(conv, device)
        yield from likely
        if not (likely and device.is_gpu):
            yield from list(self._rank(conv, device, direct.ranked(conv, device)))[:1]

    def _is_beaten(self, conv: Conv, device: Device, time_ns: float) -> bool:
        """Whether a config that suits only this size saves enough to be worth a compile."""
        if time_ns < _LEAST_RANKED_NS:
            return False
        best_ns = min(self._ranking(conv, device).values(), default=math.inf)
        return time_ns - best_ns > max(_LEAST_SAVING * time_ns, _LEAST_SAVING_NS)

    def _shortlist(self, conv: Conv, device: Device) -> dict[Config, float]:
        rankings = (self._ranking(scaled, device) for scaled in _at_nearest_scales(conv))
        count = _WEIGHT_GRADIENT_LEADERS if isinstance(conv, WeightGradient) else 1
        best = [config for ranking in rankings for config in itertools.islice(ranking, count)]
        if isinstance(merged := patchify.merged(conv), WeightGradient):
            # Its K is the pixels, so each size needs a K-split of its own.
            for config in tuple(best):
                best += *gemm.with_long_splits(config), *wgmma_weights.resized(merged, config)
        return self._rank(conv, device, dict.fromkeys(best))

    def _ranking(self, conv: Conv, device: Device) -> dict[Config, float]:
        """Every kernel writes a slice as it writes a dense tensor, so such layers share one."""
        if isinstance(conv, Forward):
            conv = dataclasses.replace(conv, y_pitch=0, residual_pitch=0)
        return self._dense_ranking(conv, device)

    def _rank_likely(self, conv: Conv, device: Device) -> dict[Config, float]:
        return self._rank(conv, device, likely_configs(conv, device))

    def _rank(self, conv: Conv, device: Device, configs: Iterable[Config]) -> dict[Config, float]:
        """The estimate of each config that is accepted, with the fastest first."""
        estimates = {}
        for config in configs:
            with contextlib.suppress(AutotuneError):
                estimates[config] = estimate_ns(self._plan(conv, device, config), device)
        return dict(sorted(estimates.items(), key=lambda item: item[1]))


def likely_configs(conv: Conv, device: Device) -> Iterable[Config]:
    """Configs of the algorithms that suit the problem. Not all are accepted."""
    if isinstance(conv, WithPrologue):
        return wgmma.FUSING if can_fuse(conv, device) else likely_configs(conv.plain, device)
    if conv.is_depthwise and isinstance(conv, WeightGradient):
        return *depthwise_weights.LIKELY, *(depthwise_mma.LIKELY if device.is_gpu else ())
    if conv.is_depthwise:
        return depthwise.LIKELY
    if not device.is_gpu:  # the CPU back end only emulates tensor cores
        return ()
    if conv.dtype == "float32" and "GeForce" in device.name:
        return ()  # TF32 is no faster than float32 on these cards, so three products only lose.
    conv = patchify.merged(conv)
    if isinstance(conv, WeightGradient):
        return *wgmma_weights.likely(conv), *patch_weights.LIKELY, *gemm.likely(conv, device)
    return *wgmma.LIKELY, *patch.LIKELY, *patch_sm90.LIKELY, *gemm.likely(conv, device)


def _at_nearest_scales(conv: Conv) -> Iterator[Conv]:
    pixels = max(conv.batch * math.prod(conv.out_size), 1)
    by_distance = sorted(_SCALES, key=lambda at: abs(math.log(at[0] * at[1] ** 2 / pixels)))
    for batch, side in by_distance[:_NEAREST_SCALES]:
        outputs = round(side ** (2 / len(conv.size)))
        axes = zip(conv.stride, conv.extent, conv.padding, strict=True)
        size = tuple(
            max((outputs - 1) * stride + extent - 2 * padding, 1)
            for stride, extent, padding in axes
        )
        if batch * math.prod(size) < INDEX32_LIMIT:  # a huge stride or window exceeds it
            with contextlib.suppress(ValueError):
                yield dataclasses.replace(conv, batch=batch, size=size)
