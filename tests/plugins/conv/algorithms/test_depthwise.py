"""The depthwise kernels."""

from autotune.plugins.conv import ops
from autotune.plugins.conv.problems import WeightGradient
from tests.plugins.conv.harness import H100


def test_the_depthwise_weight_gradient_reads_wide_vectors_by_default():
    channels = {"in_channels": 192, "out_channels": 192, "groups": 192}
    problem = WeightGradient(batch=32, size=(56, 56), **channels, kernel_size=3, dtype="float16")
    op = ops.WEIGHT_GRADIENT
    kernel = op.plan(problem, H100, op.default_config(problem, H100)).launches[0].kernel
    assert int(dict(kernel.defines)["COPY_VECTOR"]) == 8
