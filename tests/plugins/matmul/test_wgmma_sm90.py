"""The wgmma kernel. The CPU back end lacks it, so without sm_90 it is only compiled."""

import contextlib
import dataclasses
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autotune import Config
from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import build
from autotune.backends.program import Program
from autotune.contract import Rejected
from autotune.measure.buffers import uploaded
from autotune.measure.checker import Checker
from autotune.measure.compare import Comparer
from autotune.measure.fixture import make_fixture
from autotune.plugins.matmul.algorithms.wgmma_sm90 import ALGORITHM
from autotune.plugins.matmul.ops import MATMUL
from autotune.plugins.matmul.problems import LAYOUTS, Matmul
from tests.plugins.harness import H100

BASE = Matmul(m=712, n=456, k=328, layout="nt", dtype="float16")
CASES = {
    "cooperative": ({"layout": "nn"}, {"tile_n": 256, "multicast": "b"}),
    "ping_pong": (
        {"bias": True, "activation": "gelu"},
        {"m64_tiles": 3, "ping_pong": True, "multicast": "a"},
    ),
    "residual_window": (
        {"bias": True, "residual": True, "dtype": "bfloat16"},
        {"consumer_warpgroups": 3, "tile_n": 192},
    ),
    "few_rows": (
        {"m": 5, "bias": True, "residual": True},
        {"consumer_warpgroups": 1, "tile_n": 64, "split": 3, "resident": 2},
    ),
    "kept_b": ({"m": 4000, "n": 96, "k": 96}, {"tile_n": 96, "ping_pong": True}),
    "long_batch": ({"batch": (90,), "m": 136, "n": 256, "k": 256}, {"multicast": "b"}),
    "slices": ({"residual": True, "y_pitch": 464, "residual_pitch": 480}, {}),
    "ragged": ({"n": 453, "bias": True, "residual": True}, {"ping_pong": True}),
    "3xtf32": ({"layout": "tn", "dtype": "float32", "bias": True}, {}),
    "tf32": ({"layout": "nn", "dtype": "tf32", "batch_norm": True}, {"tile_n": 96}),
}


@pytest.fixture
def hopper(gpu):
    if gpu.device.capability != 90:
        pytest.skip("wgmma needs sm_90")
    return gpu


def case(name):
    fields, params = CASES[name]
    return dataclasses.replace(BASE, **fields), Config("hopper", **params)


def check(backend, problem, config, multiprocessors):
    """With few multiprocessors, a block has many tiles."""
    device = dataclasses.replace(backend.device, multiprocessors=multiprocessors)
    plan, fixture = MATMUL.plan(problem, device, config), make_fixture(MATMUL, problem, seed=0)
    program = Program(backend, plan, fixture.signature)
    return Checker(backend, Comparer(backend), fixture).check(program, plan)


@pytest.mark.parametrize("name", CASES)
def test_it_compiles_without_spills_and_takes_the_plans_arguments(nvrtc, name):
    problem, config = case(name)
    (launch,), signature = MATMUL.plan(problem, H100, config).launches, problem.tensors()
    binary = build(nvrtc, launch.kernel)
    ArgumentBlock(launch, binary.parameters, signature.tensors, signature.scalars)
    assert binary.spilled_bytes == 0
    assert binary.shared_bytes + launch.shared_bytes <= H100.shared_bytes


@pytest.mark.parametrize("multiprocessors", [132, 8], ids=["one_tile_each", "many_tiles_each"])
@pytest.mark.parametrize("name", CASES)
def test_it_matches_the_reference(hopper, name, multiprocessors):
    check(hopper, *case(name), multiprocessors)


def test_a_tile_too_tall_for_a_box_is_refused_even_if_the_rows_would_fit():
    config = Config("hopper", m64_tiles=3, tile_n=32)
    with pytest.raises(Rejected, match="too tall for one box"):
        MATMUL.plan(dataclasses.replace(BASE, m=200), H100, config)


def random_problem(rng):
    """Only the rows' pitch must be aligned, and not their length."""
    m, k = rng.choices((1, 7, 40, 64, 133, 200, 520), k=2)
    n, batch = rng.choice((1, 8, 40, 70, 131, 136, 264, 520)), rng.choice([(), (3,), (2, 2)])
    layout = rng.choice(LAYOUTS)

    def strides(order, rows, columns):
        height, width = (rows, columns) if order == "n" else (columns, rows)
        pitch = width + -width % 8 + rng.choice([0, 8])
        steps = (rng.choice([0, 1, 1]) * height * pitch * 3**axis for axis in range(len(batch)))
        return *steps, pitch

    return Matmul(
        batch=batch,
        m=m,
        n=n,
        k=k,
        dtype=rng.choice(["float16", "bfloat16", "float32", "tf32"]),
        layout=layout,
        a_strides=strides(layout[0], m, k),
        b_strides=strides(layout[1], k, n),
        bias=rng.random() < 0.5,
        residual=rng.random() < 0.4,
        activation=rng.choice([None, None, "relu", "gelu_tanh", "leaky_relu"]),
        residual_last=rng.random() < 0.5,
    )


def accepted_case(rng):
    while True:
        problem = random_problem(rng)
        for _ in range(50):
            params = {name: rng.choice(values) for name, values in ALGORITHM.space.items()}
            multiprocessors = rng.choice([4, 132])
            with contextlib.suppress(Rejected):
                config = Config("hopper", **params)
                MATMUL.plan(
                    problem, dataclasses.replace(H100, multiprocessors=multiprocessors), config
                )
                return problem, config, multiprocessors


@pytest.mark.parametrize("seed", range(40))
def test_seeded_problems_and_configs_pass_the_tuners_check(hopper, seed):
    check(hopper, *accepted_case(random.Random(seed)))


def float32_product(backend, a, b, **params):
    problem = Matmul(m=len(a), n=b.shape[1], k=len(b))
    plan = MATMUL.plan(problem, backend.device, Config("hopper", **params))
    memory = {"a": uploaded(backend, a), "b": uploaded(backend, b)}
    memory["y"] = backend.allocate(problem.output.nbytes)
    addresses = {name: x.address for name, x in memory.items()}
    Program(backend, plan, problem.tensors()).launch(addresses, backend.stream)
    return backend.download(memory["y"], np.dtype(np.float32)).reshape(problem.output.shape)


@pytest.mark.parametrize("split", [1, 2])
def test_3xtf32_keeps_an_infinity(hopper, split):
    rng = np.random.default_rng(0)
    a, b = rng.random((100, 200), np.float32) + 1, rng.random((200, 72), np.float32) + 1
    a[3, 5], a[97, 199], b[100, 4] = np.inf, -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        wanted = a.astype(np.float64) @ b
    assert_allclose(float32_product(hopper, a, b, split=split), wanted, 1e-5)


def test_3xtf32_keeps_the_bits_that_tf32_drops(hopper):
    ones, identity = np.ones((128, 128), np.float32), np.eye(128, dtype=np.float32)
    fine = np.float32(1 + 2**-11 + 2**-12)
    for a, b in ((fine * ones, identity), (ones, fine * identity)):
        assert_array_equal(float32_product(hopper, a, b), fine)


@pytest.mark.parametrize(("dtype", "bound"), [("float16", 2**-11), ("float32", 1.5e-6)])
def test_a_long_sum_does_not_drift(hopper, dtype, bound):
    problem = Matmul(m=64, n=64, k=120_000, dtype=dtype)
    config = Config("hopper", consumer_warpgroups=1, tile_n=64)
    assert check(hopper, problem, config, 132).error < bound
