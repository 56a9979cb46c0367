"""Random layers of the kinds and sizes that networks have, for trials.py.

None has the channels and the window of a layer in the tables that judge the fit.
"""

import contextlib
import dataclasses
from pathlib import Path

from layer_timer import PASSES, read_layers

# Each kind has its number of layers for the forward pass, the data and the weight gradient.
KINDS = {
    "pointwise": (36, 24, 30),
    "unaligned": (5, 3, 4),
    "dense": (26, 16, 16),
    "strided": (9, 9, 8),
    "grouped": (4, 4, 5),
    "few_inputs": (9, 4, 4),
    "few_outputs": (4, 3, 3),
    "depthwise": (10, 6, 14),
    "dilated": (3, 3, 3),
    "volume": (14, 14, 12),
    "sequence": (10, 10, 8),
}

_JUDGED = ("layers.csv", "large.csv")
_WIDE = (64, 96, 128, 192, 256, 320, 384, 512, 640, 768, 1024, 1280, 1536, 2048)
_DENSE = (16, 32, 32, 48, 64, 64, 96, 128, 128, 160, 192, 256, 384, 512)
_BATCHES = (1, 1, 1, 2, 4, 8, 16, 32, 32, 32, 32, 32, 64, 64, 128)
_FEW = (1, 1, 2, 2, 4, 8, 16)
_MOST_BYTES, _MOST_MULTIPLY_ADDS = 400e6, 150e9
_SIZES_A_LAYER = 5


def random_layer(kind, rng):
    def channels():
        return rng.choice(_WIDE) if rng.random() < 0.65 else 8 * round(2 ** rng.uniform(1, 7))

    def related_channels():
        inputs = rng.choice(_DENSE)
        return inputs, max(8 * round(inputs * rng.choice((0.25, 0.5, 1, 1, 1, 2, 4)) / 8), 16)

    inputs, outputs, groups = channels(), channels(), 1
    axes, kernel, stride, dilation = 2, 1, 1, 1
    if kind == "unaligned":
        inputs, outputs = rng.sample([inputs, 2 * round(2 ** rng.uniform(0.5, 6)) | 2], 2)
    elif kind == "dense":
        (inputs, outputs), kernel = related_channels(), rng.choice((3,) * 11 + (5,))
    elif kind == "strided":
        inputs = rng.choice((32, 48, 64, 96, 128, 192, 256, 384, 512, 1024))
        outputs, kernel, stride = inputs * rng.choice((1, 2)), rng.choice((1, 2, 3, 3)), 2
    elif kind == "grouped":
        width, groups = rng.choice((4, 8, 16, 16, 24, 32, 64)), rng.choice((4, 8, 14, 20, 32, 64))
        inputs = outputs = width * groups
        kernel, stride = 3, rng.choice((1, 1, 2))
    elif kind == "few_inputs":
        inputs, outputs = rng.choice((1, 3, 3, 3, 4, 8)), rng.choice((16, 24, 32, 32, 64, 64, 128))
        kernel, stride = rng.choice(((3, 1), (3, 1), (3, 2), (3, 2), (7, 2), (4, 4)))
        axes = rng.choice((1, 2, 2, 2, 2, 3)) if kernel < 7 else rng.choice((1, 2, 2))
    elif kind == "few_outputs":
        inputs, outputs = rng.choice(_DENSE), rng.choice((1, 2, 3, 4, 12))
        axes, kernel = rng.choice(((1, 7), (2, 3), (2, 3), (2, 1), (3, 1), (3, 3)))
    elif kind == "depthwise":
        inputs = outputs = groups = min(inputs, channels())
        kernel, stride = rng.choice(((3, 1), (3, 1), (3, 2), (5, 1), (5, 2), (7, 1)))
    elif kind == "dilated":
        inputs, outputs = rng.choice(_WIDE), rng.choice(_DENSE[4:])
        kernel, dilation = 3, rng.choice((2, 6, 18))
    elif kind == "volume":
        (inputs, outputs), axes = related_channels(), 3
        kernel, stride = rng.choice(((3, 1),) * 5 + ((3, 2), (3, 2), (2, 2)))
    elif kind == "sequence":
        (inputs, outputs), axes = related_channels(), 1
        windows = (3, 1, 1), (3, 1, 1), (9, 1, 3), (9, 1, 3), (3, 2, 1), (8, 4, 1)
        kernel, stride, dilation = rng.choice(windows)
    padding = dilation * (kernel // 2) if kernel % 2 else (kernel - stride) // 2
    window = {"kernel_size": kernel, "stride": stride, "padding": padding, "dilation": dilation}
    sizes = {"size": (64,) * axes, "in_channels": inputs, "out_channels": outputs}
    return {**sizes, "groups": groups, **window}


def random_size(layer, rng):
    """A batch and a size: those of a classifier's image, or of a few large ones."""

    def side(least, most):
        exponent = rng.uniform(least, most)
        whole = rng.choice((2, 3)) << round(exponent - 1)
        return whole if rng.random() < 0.6 else round(2**exponent)

    if len(layer.size) == 1:
        return rng.choice((*_FEW, 32)), (side(6, 16),)
    if len(layer.size) == 3:
        width = side(2, 6.8)
        return rng.choice(_FEW), (rng.choice((width, width, side(2, 5))), width, width)
    if rng.random() < 0.35:
        width = side(4, 9)
        return rng.choice(_FEW), (rng.choice((width, width, side(5, 9))), width)
    width = 7 << rng.randrange(6) if rng.random() < 0.75 else round(2 ** rng.uniform(2.3, 7.5))
    if layer.taps == 1 and rng.random() < 0.1:
        width = 1
    return rng.choice(_BATCHES), (width, width)


def random_sizes(layer, rng):
    """The layer at sizes that a network might give it."""
    found = {}
    for _ in range(1000):
        batch, size = random_size(layer, rng)
        with contextlib.suppress(ValueError):  # The window is larger than the image.
            sized = dataclasses.replace(layer, batch=batch, size=size)
            work = sized.output.size * sized.filter_size * sized.input.itemsize / 2
            nbytes = sized.input.nbytes + sized.output.nbytes
            plausible = nbytes / batch > 20e3 or max(size) == 1
            if plausible and nbytes < _MOST_BYTES and work < _MOST_MULTIPLY_ADDS:
                found[sized] = None
        if len(found) == _SIZES_A_LAYER + 2 * layer.is_depthwise:
            break
    return list(found)


def random_problems(rng, kinds, passes):
    """For each layer, a list of it at several sizes."""

    def channels_and_window(layer):
        return layer.in_channels, layer.out_channels, layer.groups, layer.kernel_size, layer.stride

    rows = (row for name in _JUDGED for row in read_layers(Path(__file__).with_name(name)))
    judged = {channels_and_window(problem) for _, _, problem in rows}
    for kind in kinds:
        for (name, op), count in zip(PASSES.items(), KINDS[kind], strict=True):
            while count and name in passes:
                fields = random_layer(kind, rng) | {"dtype": "bfloat16"}
                if (draw := rng.random()) < 0.14 and kind != "grouped":
                    fields["dtype"] = "tf32" if draw < 0.06 and kind != "depthwise" else "float32"
                elif name == "forward" and draw < 0.5:
                    fields |= {"dtype": "float16", "batch_norm": True, "activation": "relu"}
                    fields["residual"] = kind == "pointwise" and draw < 0.28
                if channels_and_window(layer := op.problem(**fields)) not in judged:
                    count -= 1
                    yield random_sizes(layer, rng)
