"""Each algorithm on seeded problems, and what random noise would not show."""

import contextlib
import dataclasses
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

from autotune import Config
from autotune.backends.program import Program
from autotune.contract import Rejected
from autotune.measure.buffers import uploaded
from autotune.plugins.common import product
from autotune.plugins.matmul.geometry import geometry_of
from autotune.plugins.matmul.ops import MATMUL
from autotune.plugins.matmul.problems import DTYPES, LAYOUTS, Matmul
from tests.plugins.harness import check

SIZES = (1, 2, 3, 7, 10, 16, 24, 33, 72, 136, 250, 520)
NARROW = (16, 16, 1, 1, 4)


def random_problem(rng):
    m, n, k = rng.choices(SIZES, k=3)
    batch, layout = rng.choice([(), (3,), (2, 2)]), rng.choice(LAYOUTS)

    def strides(order, rows, columns):
        height, width = (rows, columns) if order == "n" else (columns, rows)
        pitch = width + rng.choice([0, 0, 0, 1, 8])
        step = height * pitch + rng.choice([0, 0, 2])
        return (*(rng.choice([0, 1, 1]) * step * 3**axis for axis in range(len(batch))), pitch)

    return Matmul(
        batch=batch,
        m=m,
        n=n,
        k=k,
        dtype=rng.choice(DTYPES),
        layout=layout,
        a_strides=strides(layout[0], m, k),
        b_strides=strides(layout[1], k, n),
        bias=rng.random() < 0.5,
        residual=rng.random() < 0.3,
        residual_pitch=rng.choice([0, n + 8]) * (n % 8 == 0),
        y_pitch=rng.choice([0, n + 16]) * (n % 8 == 0),
    )


def accepted_cases(algorithm, device, rng):
    while True:
        problem, alignment = random_problem(rng), rng.choice([16, 16, 8])
        space = MATMUL.algorithms[algorithm].space
        config = Config(algorithm, **{name: rng.choice(values) for name, values in space.items()})
        with contextlib.suppress(Rejected):
            MATMUL.plan(problem, dataclasses.replace(device, alignment=alignment), config)
            yield problem, config, alignment


@pytest.mark.parametrize(
    ("algorithm", "count"), [("direct", 4), ("tiled", 4), ("outer", 4), ("vector", 8), ("mma", 20)]
)
def test_seeded_problems_and_configs_pass_the_tuners_check(backend, algorithm, count):
    cases = accepted_cases(algorithm, backend.device, random.Random(0))
    for _ in range(count * (2 if backend.device.is_gpu else 1)):
        check(backend, MATMUL, *next(cases))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("side", "dtype"), [(10, "float16"), (7, "float32"), (5, "bfloat16")])
def test_narrow_rows_move_as_one_run(backend, layout, side, dtype):
    """The long axis is the one that leaves this layout the most narrow rows."""
    long = {"nn": "m", "nt": "m", "tn": "k", "tt": "n"}[layout]
    sizes = dict.fromkeys("mnk", side) | {long: 296}
    problem = Matmul(batch=(2,), **sizes, layout=layout, dtype=dtype, bias=True)
    tile = {"m": (256, 16, 4, 1, 1), "n": (16, 256, 1, 4, 1), "k": NARROW}[long]
    config = Config("mma", tile=tile)
    defines = dict(MATMUL.plan(problem, backend.device, config).kernels[0].defines)
    assert str(side) in (defines["A_PACKED"], defines["B_PACKED"])
    check(backend, MATMUL, problem, config)


def run(backend, problem, config, **inputs):
    plan, signature = MATMUL.plan(problem, backend.device, config), problem.tensors()
    memory = {name: uploaded(backend, x) for name, x in inputs.items()}
    for name, tensor in {**signature.outputs, **plan.workspace}.items():
        memory[name] = backend.allocate(tensor.nbytes)
    addresses = {name: x.address for name, x in memory.items()}
    Program(backend, plan, signature).launch(addresses, backend.stream)
    return backend.download(memory["y"], np.dtype(np.float32)).reshape(problem.output.shape)


@pytest.mark.parametrize(("n", "split"), [(6, 1), (24, 1), (24, 2)])
def test_an_infinity_stays_one_in_three_tf32_products(backend, n, split):
    rng = np.random.default_rng(0)
    a, b = rng.random((20, 200), np.float32) + 1, rng.random((200, n), np.float32) + 1
    a[3, 5], a[17, 199], b[100, 4] = np.inf, -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        wanted = a.astype(np.float64) @ b
    config = Config("mma", tile=NARROW, k_steps=2, split=split)
    assert_allclose(run(backend, Matmul(m=20, n=n, k=200), config, a=a, b=b), wanted, 1e-5)


@pytest.mark.parametrize(
    ("m", "n", "config"),
    [
        (1, 1, Config("vector", lanes=1)),
        (1, 8, Config("vector", lanes=2)),
        (2, 2, Config("tiled")),
        (2, 2, Config("direct")),
        (2, 2, Config("mma", tile=NARROW)),
    ],
    ids=str,
)
def test_a_long_float32_sum_stays_accurate(backend, m, n, config):
    assert check(backend, MATMUL, Matmul(m=m, n=n, k=100_000), config).error < 1.5e-6


def test_a_long_float16_sum_does_not_drift(gpu):
    problem = Matmul(m=64, n=64, k=300_000, dtype="float16")
    assert check(gpu, MATMUL, problem, Config("mma")).error < 2**-11


@pytest.mark.parametrize(
    ("algorithm", "n", "k"),
    [("direct", 9, 9), ("tiled", 9, 9), ("outer", 9, 2), ("vector", 1, 99), ("mma", 10, 99)],
)
def test_wide_indices_give_the_same_result(backend, monkeypatch, algorithm, n, k):
    monkeypatch.setattr(product, "INDEX32_LIMIT", 0)
    problem = Matmul(batch=(2, 3), m=67, n=n, k=k, b_strides=(0, 1000, n))
    assert geometry_of(problem).index is np.uint64
    config = Config("mma", tile=NARROW) if algorithm == "mma" else Config(algorithm)
    check(backend, MATMUL, problem, config)
