import numpy as np
from autotune_softmax import softmax

import autotune.testing


def test_every_algorithm_conforms():
    autotune.testing.check("softmax")


def test_large_and_masked_scores():
    x = np.array([[1000, 1000, -np.inf], [-np.inf, -np.inf, -5]], np.float32)
    np.testing.assert_allclose(softmax(x), [[0.5, 0.5, 0], [0, 0, 1]])
