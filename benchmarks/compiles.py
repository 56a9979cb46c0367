"""How many kernels 200 calls of one layer compile, when each has another batch and image size."""

import itertools
import random

import common


def pool_layer(arrays):
    from autotune.plugins import pool

    return lambda x: pool.max_pool2d(x, 3, 2, 1)


def conv_layer(arrays):
    from autotune.plugins import conv

    weight = arrays.ones((64, 3, 3, 64), "float32")
    return lambda x: conv.conv2d(x, weight, padding=1)


if __name__ == "__main__":
    options = common.parser(__doc__).parse_args()
    backend, arrays = common.open_device(options.device)
    layer = {"pool": pool_layer, "conv": conv_layer}[options.family](arrays)
    every_size = list(itertools.product(range(1, 33), range(7, 113), range(7, 113)))
    with common.scratch_cache() as cache:
        for size in random.Random(0).sample(every_size, 200):
            layer(arrays.zeros((*size, 64), "float32"))
        print(f"{options.family}: {len(list(cache.glob('binaries/*')))} compiles for 200 sizes")
