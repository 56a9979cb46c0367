import copy
import json
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autotune
from autotune.plugins.random import Generator, reference


@pytest.fixture
def make(backend):
    return lambda seed=11: Generator(seed, device=backend.name)


@pytest.mark.parametrize(
    ("size", "shape"),
    [(None, ()), (3, (3,)), ((2, 3), (2, 3)), ([2, 3], (2, 3)), (np.int64(2), (2,))],
)
def test_sizes(make, arrays, size, shape):
    x = make().normal(size=size)
    assert (type(x), x.shape, x.dtype) == (arrays.module.ndarray, shape, np.float32)
    assert x.ravel().tolist() == make().normal(size=6).tolist()[: x.size]


def test_an_empty_draw_uses_no_counter(make):
    generator = make()
    assert generator.uniform(size=(3, 0)).shape == (3, 0)
    assert generator.state["position"] == 0


def test_degenerate_distributions_are_constant(make):
    assert make().uniform(2.5, 2.5, 3).tolist() == [2.5] * 3
    assert make().normal(-4, 0, 3).tolist() == [-4] * 3


def test_state_saves_and_restores(make):
    generator = make()
    generator.normal(size=10)
    saved = json.loads(json.dumps(generator.state))
    clones = [copy.deepcopy(generator), pickle.loads(pickle.dumps(generator)), make(99)]
    clones[-1].state = saved
    expected = generator.bits(9).tolist()
    assert [clone.bits(9).tolist() for clone in clones] == [expected] * 3


def test_without_a_seed_generators_differ(make):
    assert make(None).state["seed"] != make(None).state["seed"]


@pytest.mark.parametrize(
    "view", [lambda x: x[:10], lambda x: x[1:11], lambda x: x[::-2], lambda x: x.reshape(2, 10).T]
)
def test_out_sets_size_and_dtype(make, arrays, view):
    buffer = arrays.put(np.full(20, 7, np.float16))
    out = view(buffer)
    assert make().uniform(out=out) is out
    assert out.tolist() == make().uniform(size=out.shape, dtype=np.float16).tolist()
    assert int((buffer == 7).sum()) == 20 - out.size


def test_out_may_be_of_any_kind_and_on_any_device(make, backend):
    torch = pytest.importorskip("torch")
    outs = [np.empty(8, np.float32), torch.empty(8), torch.empty(8, device=backend.name)]
    generator = make()
    drawn = [value for out in outs for value in generator.uniform(out=out).tolist()]
    assert drawn + generator.uniform(size=8).tolist() == make().uniform(size=32).tolist()
    assert generator.bernoulli(1, 2, torch.bool).tolist() == [True, True]


def test_a_cpu_generator_fills_a_gpu_array(gpu):
    import cupy

    generator = Generator(0, device="cpu")
    drawn = generator.bits(out=cupy.empty(4, "uint32")).tolist() + generator.bits(4).tolist()
    assert drawn == reference.philox(0, 0, 0, 2).tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: g.bernoulli(1.01), ValueError, "p must be from 0 to 1"),
        (lambda g: g.bernoulli(-1e-30), ValueError, "p must be from 0 to 1"),
        (lambda g: g.bernoulli(math.nan), ValueError, "p must be finite"),
        (lambda g: g.bernoulli("0.5"), TypeError, "p must be a real number"),
        (lambda g: g.normal(0, -1), ValueError, "scale must not be negative"),
        (lambda g: g.normal(math.inf), ValueError, "loc must be finite"),
        (lambda g: g.normal(10**400), ValueError, "loc must be finite"),
        (lambda g: g.normal(0, 1e39), ValueError, "scale must be within"),
        (lambda g: g.uniform(2, 1), ValueError, "high must not be below low"),
        (lambda g: g.uniform(0, math.inf), ValueError, "high must be finite"),
        (lambda g: g.uniform(0, 1e5, 1, "float16"), ValueError, "high must be within"),
        (lambda g: g.uniform(-3e38, 3e38), ValueError, "high - low must be finite"),
        (lambda g: g.uniform(0.1, 0.10001, 1, "float16"), ValueError, "no float16 value"),
        (lambda g: g.uniform(dtype="int32"), TypeError, "dtype must be one of"),
        (lambda g: g.bernoulli(0.5, dtype="int32"), TypeError, "dtype must be one of"),
        (lambda g: g.uniform(dtype="flaot"), TypeError, "dtype must be a dtype"),
        (lambda g: g.uniform(size=-1), ValueError, "size must not be negative"),
        (lambda g: g.uniform(size=2.0), TypeError, "size must be an int"),
        (lambda g: g.uniform(size=(2**40, 2**40)), ValueError, "more than 2"),
        (lambda g: g.uniform(size=3, out=np.empty(2)), ValueError, "out must have shape"),
        (lambda g: g.uniform(dtype="f4", out=np.empty(2)), TypeError, "out must have dtype"),
        (lambda g: g.uniform(out=[0.0]), TypeError, "out must be a CuPy array"),
        (lambda g: g.bits(out=np.frombuffer(bytes(8), "u4")), ValueError, "out is read-only"),
        (lambda g: setattr(g, "state", {"seed": 1}), TypeError, "state must be a dict"),
        (lambda g: setattr(g, "state", g.state | {"position": -1}), ValueError, "position must"),
    ],
)
def test_bad_arguments_leave_the_state_alone(make, call, error, message):
    generator = make()
    generator.uniform(size=2)
    with pytest.raises(error, match=message):
        call(generator)
    assert generator.state == {"seed": 11, "stream": 0, "position": 1}


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((-1,), ValueError, "seed must be from 0"),
        ((2**64,), ValueError, "seed must be from 0"),
        ((1.0,), TypeError, "seed must be an int"),
        ((0, 2**64), ValueError, "stream must be from 0"),
        ((0, 0, "gpu"), ValueError, "device must be"),
    ],
)
def test_bad_generators(arguments, error, message):
    with pytest.raises(error, match=message):
        Generator(*arguments)


def test_explaining_a_draw_uses_no_counter(make):
    generator = make()
    assert autotune.explain(generator.normal, size=100).op == "normal"
    assert generator.state["position"] == 0


def test_threads_share_a_generator(make, arrays):
    generator, sizes = make(), [20_000, 40_000] * 20
    with ThreadPoolExecutor(4) as threads:
        drawn = np.concatenate([arrays.get(x) for x in threads.map(generator.bits, sizes)])
    expected = reference.philox(11, 0, 0, sum(sizes) // 4)
    np.testing.assert_array_equal(np.sort(drawn), np.sort(expected))


def test_draws_on_several_streams_keep_their_order(gpu):
    import cupy

    generator, size = Generator(11, device="cuda"), 2**22
    outs = [cupy.empty(size, "uint32") for _ in range(12)]
    busy = cupy.zeros(2**28, "uint32")
    Generator(0, device="cuda").bits(out=outs[0])
    cupy.cuda.Device().synchronize()
    for index, out in enumerate(outs):
        with cupy.cuda.Stream(non_blocking=True):  # dropped while the generator still needs it
            if index % 2 == 0:
                busy += 1  # so that the next stream's draw would otherwise come first
            generator.bits(out=out)
    assert generator.state["position"] == len(outs) * size // 4
    for index, out in enumerate(outs):
        assert out[:4].tolist() == reference.philox(11, 0, index * size // 4, 1).tolist()


def test_replays_continue_the_eager_sequence(gpu):
    import cupy

    generator, eager = Generator(11, device="cuda"), Generator(11, device="cuda")
    assert generator.bits(5).tolist() == eager.bits(5).tolist()
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        first, second = generator.normal(size=300_001), generator.uniform(size=7)
        graph = stream.end_capture()
        for _ in range(3):
            graph.launch(stream)
            assert first.tobytes() == eager.normal(size=300_001).tobytes()
            assert second.tolist() == eager.uniform(size=7).tolist()
            assert generator.bits(5).tolist() == eager.bits(5).tolist()
        generator.state = eager.state = {"seed": 1, "stream": 2, "position": 3}
        graph.launch(stream)
        assert first.tobytes() == eager.normal(size=300_001).tobytes()


def test_replays_of_a_pytorch_graph(gpu):
    torch = pytest.importorskip("torch")
    generator, eager = Generator(11, device="cuda"), Generator(11, device="cuda")
    out, graph = torch.empty(1001, dtype=torch.float16, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        generator.normal(out=out)
    for _ in range(3):
        graph.replay()
        assert out.tolist() == eager.normal(size=1001, dtype="float16").tolist()
