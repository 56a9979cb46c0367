"""The features of a convolution, for the corrections of its kernels' cost models."""

import math
from functools import lru_cache
from pathlib import Path

from autotune.plugins.common.estimate import Estimator
from autotune.plugins.conv.common.geometry import geometry_of
from autotune.plugins.conv.problems import Conv, DataGradient, WeightGradient


@lru_cache(maxsize=64)
def _problem_features(conv: Conv) -> tuple[int, tuple[float, ...]]:
    geometry, signature = geometry_of(conv), conv.tensors()
    nbytes = signature.bytes_read + signature.bytes_written
    return nbytes, (
        *(geometry.m, geometry.n, geometry.k, geometry.phases, conv.taps, max(conv.stride)),
        *(conv.out_size[-1], 8 * signature.bytes_written / max(nbytes, 1)),
        *(
            math.gcd(count * geometry.itemsize, 128)
            for count in (conv.in_channels, conv.out_channels)
        ),
        *(geometry.itemsize, conv.dtype == "float32", conv.dtype == "bfloat16", conv.groups > 1),
        *(isinstance(conv, DataGradient), isinstance(conv, WeightGradient)),
        *(geometry.batch_norm, geometry.residual),
    )


ESTIMATOR = Estimator(Path(__file__).with_name("corrections.json"), _problem_features)
estimate_ns, modelled = ESTIMATOR.estimate_ns, ESTIMATOR.modelled
