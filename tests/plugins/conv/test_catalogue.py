"""The built-in problems."""

from autotune.catalogue import pick
from autotune.plugins.conv import ops
from tests.plugins.conv.harness import (
    CATALOGUE,
)


def test_the_catalogues_groups():
    counts = {"layers": 14, "resnet": 10, "small_channel": 4, "large": 2, "depthwise": 14}
    assert {tag: len(pick(CATALOGUE, [tag])) for tag in counts} == counts
    stem = CATALOGUE[0].problem
    assert ops.FORWARD.work(stem).operations == 2 * 112 * 112 * 64 * 7 * 7 * 3
