"""Times likely configs on random layers, and writes the trials that ../fit.py learns from.

No layer of layers.csv is among them, so that layers.py judges the fit on layers it has not seen.
"""

import argparse
import contextlib
import dataclasses
import gzip
import json
import math
import random
from pathlib import Path

from layer_timer import OPS, PASSES, read_layers
from sweep import Sweep

from autotune.backends import open_backend
from autotune.contract import Rejected
from autotune.plugins.conv.estimate import modelled
from autotune.plugins.conv.heuristic import likely_configs
from autotune.store import problem_fields

TRIALS = Path(__file__).with_name("trials.jsonl.gz")

_WIDE = (64, 96, 128, 192, 256, 320, 384, 512, 640, 768, 1024, 1280, 1536, 2048)
_BATCHES = (1, 1, 1, 2, 4, 8, 16, 32, 32, 32, 32, 32, 64, 64, 128)
_MOST_BYTES, _MOST_MULTIPLY_ADDS = 250e6, 40e9
# Each kind has its number of layers for the forward pass, the data and the weight gradient.
_KINDS = {
    "pointwise": (36, 24, 30),
    "unaligned": (5, 3, 4),
    "dense": (22, 12, 14),
    "strided": (9, 9, 8),
    "grouped": (4, 4, 5),
    "few_channels": (9, 2, 3),
    "depthwise": (10, 6, 14),
}
_SIZES_A_LAYER = 5
# How many configs of an algorithm are timed. Most have kernels of their own for each layer.
_MOST_CONFIGS = {"hopper": 34, "depthwise": 20, "hopper_patch": 8, "gemm": 3, "patch": 2}


def random_layer(kind, rng):
    def channels():
        return rng.choice(_WIDE) if rng.random() < 0.65 else 8 * round(2 ** rng.uniform(1, 7))

    inputs, outputs, groups = channels(), channels(), 1
    kernel, stride = 1, 1
    if kind == "unaligned":
        inputs, outputs = rng.sample([inputs, 2 * round(2 ** rng.uniform(0.5, 6)) | 2], 2)
    elif kind == "dense":
        inputs = rng.choice((16, 32, 32, 48, 64, 64, 96, 128, 128, 160, 192, 256, 384, 512))
        outputs = max(8 * round(inputs * rng.choice((0.25, 0.5, 1, 1, 1, 2, 4)) / 8), 16)
        kernel = rng.choice((3,) * 11 + (5,))
    elif kind == "strided":
        inputs = rng.choice((32, 48, 64, 96, 128, 192, 256, 384, 512, 1024))
        outputs, kernel, stride = inputs * rng.choice((1, 2)), rng.choice((1, 2, 3, 3)), 2
    elif kind == "grouped":
        width, groups = rng.choice((4, 8, 16, 16, 24, 32, 64)), rng.choice((4, 8, 14, 20, 32, 64))
        inputs = outputs = width * groups
        kernel, stride = 3, rng.choice((1, 1, 2))
    elif kind == "few_channels":
        inputs, outputs = rng.choice((3, 3, 3, 4, 8)), rng.choice((16, 24, 32, 32, 64, 64, 128))
        kernel, stride = rng.choice(((3, 1), (3, 1), (3, 2), (3, 2), (7, 2), (4, 4)))
    elif kind == "depthwise":
        inputs = outputs = groups = min(inputs, channels())
        kernel, stride = rng.choice(((3, 1), (3, 1), (3, 2), (5, 1), (5, 2), (7, 1)))
    window = {"kernel_size": kernel, "stride": stride, "padding": kernel // 2 * (kernel % 2)}
    return {"in_channels": inputs, "out_channels": outputs, "groups": groups, **window}


def random_sizes(layer, rng):
    """The layer at sizes that a network might give it."""
    found = set()
    while len(found) < _SIZES_A_LAYER + 2 * layer.is_depthwise:
        side = 7 << rng.randrange(6) if rng.random() < 0.65 else round(2 ** rng.uniform(2.3, 7.5))
        if layer.taps == 1 and rng.random() < 0.1:
            side = 1
        sized = dataclasses.replace(layer, batch=rng.choice(_BATCHES), size=(side, side))
        work = sized.output.size * sized.filter_size * sized.input.itemsize / 2
        plausible = side * max(layer.in_channels, layer.out_channels) <= 30_000
        plausible &= side * (layer.in_channels + layer.out_channels) >= 1000 or side == 1
        fits = sized.input.nbytes + sized.output.nbytes < _MOST_BYTES
        if plausible and fits and work < _MOST_MULTIPLY_ADDS:
            found.add(sized)
            yield sized


def random_problems(rng):
    def channels_and_window(layer):
        return layer.in_channels, layer.out_channels, layer.groups, layer.kernel_size, layer.stride

    rows = read_layers(Path(__file__).with_name("layers.csv"))
    judged = {channels_and_window(problem) for _, _, problem in rows}
    for kind, counts in _KINDS.items():
        for (name, op), count in zip(PASSES.items(), counts, strict=True):
            while count:
                fields = random_layer(kind, rng) | {"size": (8, 8), "dtype": "bfloat16"}
                if (draw := rng.random()) < 0.14 and kind != "grouped":
                    fields["dtype"] = "tf32" if draw < 0.06 and kind != "depthwise" else "float32"
                elif name == "forward" and draw < 0.5:
                    fields |= {"dtype": "float16", "batch_norm": True, "activation": "relu"}
                    fields["residual"] = kind == "pointwise" and draw < 0.28
                if channels_and_window(layer := op.problem(**fields)) not in judged:
                    count -= 1
                    yield list(dict.fromkeys(random_sizes(layer, rng)))


def worth_timing(problem, device, rng):
    """Each algorithm's best configs, by cost models that are blurred so as to explore."""
    blurred, op = {}, OPS[type(problem)]
    for config in likely_configs(problem, device):
        with contextlib.suppress(Rejected):
            time_ns = modelled(op.plan(problem, device, config), device).time_ns
            blur = 0.35 if config.algorithm in ("hopper", "depthwise") else 0.05
            blurred[op.complete(config)] = time_ns * rng.lognormvariate(0, blur)
    left = dict(_MOST_CONFIGS)
    if all(config.algorithm != "hopper" for config in blurred):
        left["gemm"] *= 4
    for config in sorted(blurred, key=blurred.get):
        left[config.algorithm] -= 1
        if left[config.algorithm] >= 0 and blurred[config] < 4 * min(blurred.values()):
            yield config


def random_jobs(device, seed):
    rng = random.Random(seed)
    layers = list(random_problems(rng))
    rng.shuffle(layers)  # A run that is cut short then has every kind.
    return [(each, list(worth_timing(each, device, rng))) for sizes in layers for each in sizes]


def write_trials(path, results):
    with gzip.open(path, "at") as file:
        for problem, times in results:
            trials = [[config.as_dict(), round(time_us, 2)] for config, time_us in times.items()]
            if trials:
                print(
                    json.dumps([OPS[type(problem)].name, problem_fields(problem), trials]),
                    file=file,
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=TRIALS, help="trials are appended to it")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=math.inf)
    options = parser.parse_args()
    backend = open_backend("cuda:0")
    with Sweep(backend, random_jobs(backend.device, options.seed)) as sweep:
        write_trials(options.output, sweep.screen(options.seconds))
