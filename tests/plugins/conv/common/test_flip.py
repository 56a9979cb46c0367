"""The kernel that turns a data gradient into a forward pass."""

import numpy as np

from autotune import Plan, Signature
from autotune.backends.program import Program
from autotune.measure.buffers import uploaded
from autotune.plugins.conv.common import flip
from autotune.plugins.conv.problems import DataGradient


def test_flipping_reverses_the_taps_and_swaps_the_channels(backend):
    problem = DataGradient(size=(5, 5), in_channels=45, out_channels=33, kernel_size=(3, 2))
    weight = np.arange(problem.weight.size, dtype=np.float32).reshape(problem.weight.shape)
    source, target = uploaded(backend, weight), backend.allocate(weight.nbytes)
    signature = Signature({"weight": problem.weight}, {"flipped": problem.weight})
    program = Program(backend, Plan([flip.flip(problem)]), signature)
    program.launch({"weight": source.address, "flipped": target.address}, backend.stream)
    expected = weight[:, ::-1, ::-1].swapaxes(0, 3)
    np.testing.assert_array_equal(backend.download(target, weight.dtype), expected.ravel())
