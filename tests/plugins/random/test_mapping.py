"""The numbers themselves are a format: nothing here may ever need a new expected value."""

import math

import numpy as np
import pytest

from autotune import Config, numpy_dtype
from autotune.backends.program import Program
from autotune.plugins.random import Generator, ops, reference

UNIFORM, NORMAL, BERNOULLI, BITS = ops.ALL

# From Random123: counter, key, output.
KNOWN = [
    ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
    (
        "243f6a88 85a308d3 13198a2e 03707344",
        "a4093822 299f31d0",
        "d16cfe09 94fdcceb 5001e420 24126ea1",
    ),
]


def words(text):
    return [int(word, 16) for word in text.split()]


def generator_at(backend, counter, key):
    generator = Generator(0, device=backend.name)
    generator.state = {
        "seed": key[0] | key[1] << 32,
        "position": counter[0] | counter[1] << 32,
        "stream": counter[2] | counter[3] << 32,
    }
    return generator


def generator_giving(backend, output):
    """A generator whose next four words are `output`, found by running Philox backwards."""
    x = list(output)
    for round_ in reversed(range(10)):
        keys = [round_ * step % 2**32 for step in (0x9E3779B9, 0xBB67AE85)]
        x0, x2 = (x[i] * pow(m, -1, 2**32) % 2**32 for i, m in ((3, 0xD2511F53), (1, 0xCD9E8D57)))
        x = [x0, x[0] ^ keys[0] ^ x2 * 0xCD9E8D57 >> 32, x2, x[2] ^ keys[1] ^ x0 * 0xD2511F53 >> 32]
    generator = generator_at(backend, x, (0, 0))
    assert reference.philox(**generator.state, counters=1).tolist() == list(output)
    return generator


@pytest.mark.parametrize(("counter", "key", "output"), KNOWN)
def test_known_answers(backend, counter, key, output):
    generator = generator_at(backend, words(counter), words(key))
    assert reference.philox(**generator.state, counters=1).tolist() == words(output)
    assert generator.bits(4).tolist() == words(output)


def test_seed_and_stream_arguments(backend):
    assert Generator(0, device=backend.name).bits(4).tolist() == words(KNOWN[0][2])
    state = Generator(2**64 - 1, 7, backend.name).state
    assert state == {"seed": 2**64 - 1, "stream": 7, "position": 0}


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("float32", ["0x1.989fa4p-2", "0x1.c2d38cp-1", "0x1.78af58p-1", "0x1.3601b8p-1"]),
        ("float16", ["0x1.988p-2", "0x1.c2cp-1", "0x1.78cp-1", "0x1.36p-1"]),
        ("bfloat16", ["0x1.98p-2", "0x1.c2p-1", "0x1.78p-1", "0x1.36p-1"]),
        ("float64", ["0x1.c2d38b1acc4fdp-1", "0x1.3601b7b178af5p-1"]),
    ],
)
def test_uniform_of_the_first_counter(backend, arrays, dtype, expected):
    x = arrays.get(Generator(0, device=backend.name).uniform(size=len(expected), dtype=dtype))
    assert x.dtype == numpy_dtype(dtype)
    assert x.astype(float).tolist() == list(map(float.fromhex, expected))


def test_normal_of_the_first_counter(backend):
    def pair(first, second, width):
        radius = math.sqrt(-2 * math.log((first + 0.5) / 2**width))
        return [radius * f(math.tau * second / 2**width) for f in (math.cos, math.sin)]

    singles = Generator(0, device=backend.name).normal(size=4).tolist()
    expected = pair(0x6627E8D5, 0xE169C58D, 32) + pair(0xBC57AC4C, 0x9B00DBD8, 32)
    assert singles == pytest.approx(expected, abs=2e-5)
    doubles = Generator(0, device=backend.name).normal(3, 2, 2, "float64").tolist()
    expected = [3 + 2 * z for z in pair(0xE169C58D6627E, 0x9B00DBD8BC57A, 52)]
    assert doubles == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64", "bool", "uint8"])
def test_bernoulli_is_the_same_in_every_dtype(backend, arrays, dtype):
    x = arrays.get(Generator(0, device=backend.name).bernoulli(0.7, 4, dtype))
    assert x.dtype == numpy_dtype(dtype)
    assert x.astype(int).tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize(
    ("p", "expected"),
    [(0, "0000"), (1e-10, "0000"), (2**-32, "1000"), (1 - 2**-32, "1110"), (1, "1111")],
)
def test_bernoulli_on_the_extreme_words(backend, p, expected):
    x = generator_giving(backend, [0, 1, 2**32 - 2, 2**32 - 1]).bernoulli(p, 4)
    assert x.tolist() == list(map(int, expected))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("word", [0, 1, 2**31, 2**32 - 2**23 - 1, 2**32 - 2**12, 2**32 - 1])
def test_normal_is_finite_and_accurate_on_the_extreme_words(backend, word, dtype):
    generator = generator_giving(backend, [word] * 4)
    state = np.array([*generator.state.values(), 0], np.uint64)
    expected, _ = reference.normal(NORMAL.problem(size=(2,), dtype=dtype), state, 0, 1)
    assert np.isfinite(expected).all()
    assert generator.normal(size=2, dtype=dtype).tolist() == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-0.1, 0.1), (0.1, 0.7), (-7, 0), (0, 1e-7)])
def test_uniform_stays_in_bounds_on_the_extreme_words(backend, arrays, dtype, low, high):
    generator = generator_giving(backend, [0, 0, 2**32 - 1, 2**32 - 1])
    x = arrays.get(generator.uniform(low, high, 2 if dtype == "float64" else 4, dtype))
    assert low <= float(x[0]) < float(x[-1]) < high


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_ten_million_rounded_uniforms_stay_below_high(backend, arrays, dtype):
    x = arrays.get(Generator(1, device=backend.name).uniform(size=10**7, dtype=dtype))
    x = x.astype(np.float32)
    assert x.min() >= 0
    assert x.max() < 1
    assert x.mean(dtype=float) == pytest.approx(0.5, abs=4 / math.sqrt(12 * x.size))


def test_draws_in_a_row_share_no_counter(backend, arrays):
    generator = Generator(5, device=backend.name)
    sequence = reference.philox(5, 0, 0, 2**18 + 5)
    for size, start in [(1, 0), (3, 4), (5, 8), (2**20 + 1, 16)]:
        np.testing.assert_array_equal(arrays.get(generator.bits(size)), sequence[start:][:size])
    assert generator.state["position"] == 2**18 + 5


def test_the_position_wraps_without_touching_the_stream(backend):
    generator = generator_at(backend, [2**32 - 1] * 2 + [0, 0], (0, 0))
    assert generator.bits(8).tolist()[4:] == words(KNOWN[0][2])
    assert generator.state == {"seed": 0, "stream": 0, "position": 1}


@pytest.mark.parametrize(("op", "dtype"), [(UNIFORM, "float16"), (NORMAL, "float32")])
def test_configs_give_the_same_bits(backend, arrays, op, dtype):
    draw = op.problem(size=(40_003,), dtype=dtype)
    signature, results = op.tensors(draw), set()
    for config in (
        Config("fill", values=4, vector=1, threads=64),
        Config("fill", values=32, vector=4, threads=1024, interleaved=True),
        Config("fill", values=256, vector=2, threads=128, interleaved=False),
    ):
        y = arrays.put(np.zeros(draw.size, dtype))
        state = arrays.put(np.array([9, 8, 7, 0], np.uint64))
        buffers = {"y": y, "state": state}
        addresses = {
            k: x.ctypes.data if arrays.module is np else x.data.ptr for k, x in buffers.items()
        }
        program = Program(backend, op.plan(draw, backend.device, config), signature)
        program.launch({**addresses, **signature.scalars}, 0)
        assert state.tolist() == [9, 8, 7 + 10_001, 0]
        results.add(y.tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
def test_gpu_and_cpu_agree(gpu, dtype):
    ours, theirs = Generator(3, 4, "cuda"), Generator(3, 4, "cpu")
    for draw in (
        lambda g: g.bits(100_003),
        lambda g: g.uniform(-1.3, 7.7, 100_003, dtype),
        lambda g: g.bernoulli(0.3, 100_003, dtype),
    ):
        assert draw(ours).get().tobytes() == draw(theirs).tobytes()


def test_more_than_2_to_the_32_elements(gpu):
    size = 2**32 + 5
    generator = Generator(2, device="cuda")
    x = generator.bernoulli(0.5, size, "uint8")
    for start in (0, 2**31 - 8, 2**32 - 8):
        expected = reference.philox(2, 0, start // 4, 4)[:13] < 2**31
        assert x[start : start + 13].tolist() == expected.tolist()
    assert generator.state["position"] == 2**30 + 2
