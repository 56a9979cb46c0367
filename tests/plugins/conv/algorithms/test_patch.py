"""The patch algorithm's persistent blocks."""

from autotune import Config
from autotune.plugins.conv.problems import Forward
from tests.plugins.conv.harness import (
    check,
)


def test_a_block_of_the_patch_kernel_takes_many_tiles(backend):
    batch = 2 * backend.device.multiprocessors + 1
    problem = Forward(batch=batch, size=(19, 20), in_channels=3, out_channels=24, kernel_size=5)
    assert check(backend, problem, Config("patch", waves=1)).error < 1e-6
