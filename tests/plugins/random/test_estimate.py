import pytest

from autotune import Config
from autotune.plugins.random import fill, ops
from tests.plugins.harness import H100


@pytest.mark.parametrize(("blocks", "is_slower"), [(264, False), (265, True), (14, True)])
def test_long_blocks_are_expected_to_lose_unless_they_fill_their_waves(blocks, is_slower):
    op, long = ops.ALL[1], Config("fill", threads=1024, values=128)
    draw = op.problem(size=(blocks * 1024 * 128,), dtype="float16")
    plans = (op.plan(draw, H100, config) for config in (long, op.default_config(draw, H100)))
    theirs, ours = (fill.estimate(draw, H100, plan) for plan in plans)
    assert (theirs > 1.2 * ours, theirs < ours) == (is_slower, not is_slower)
