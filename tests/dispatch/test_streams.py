"""Streams, graphs and several devices."""

import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import autotune

SIZE = 2**20


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


def test_each_cupy_stream_gets_its_own_launches_and_workspace(toy, cupy):
    streams, results = [cupy.cuda.Stream(non_blocking=True) for _ in range(4)], []
    for value in range(40):
        with streams[value % 4]:
            x = cupy.full(SIZE, value, "float32")
            results.append((toy.reverse(x, mode="twice") == 2 * value).all())
    cupy.cuda.Device().synchronize()
    assert all(results)


def test_each_pytorch_stream_gets_its_own_launches_and_workspace(toy, torch):
    streams, results = [torch.cuda.Stream() for _ in range(4)], []
    for value in range(40):
        with torch.cuda.stream(streams[value % 4]):
            x = torch.full((SIZE,), float(value), device="cuda")
            results.append((toy.reverse(x, mode="twice") == 2 * value).all())
    torch.cuda.synchronize()
    assert all(results)


def test_a_first_call_inside_a_cupy_capture(toy, cupy):
    with cupy.cuda.Stream() as stream:
        x = cupy.zeros(2 * SIZE, "float32")[::2]
        stream.begin_capture()
        y = toy.reverse(x, mode="twice")
        graph = stream.end_capture()
        bystanders = [cupy.full(SIZE, 7, "float32") for _ in range(3)]
        x.fill(3)
        graph.launch(stream)
        assert (y == 6).all()
        assert all((array == 7).all() for array in bystanders)


def test_what_a_captured_call_allocates_lasts_as_long_as_the_graph(toy, cupy):
    def capture():
        stream.begin_capture()
        between = weakref.ref(toy.reverse(x))
        y = toy.reverse(between())
        return stream.end_capture(), between, y

    with cupy.cuda.Stream() as stream:
        x = cupy.ones(SIZE, "float32")
        graph, between, y = capture()
        capture()
        bystanders = [cupy.full(SIZE, 7, "float32") for _ in range(3)]
        graph.launch(stream)
        assert (y == 4).all()
        assert all((array == 7).all() for array in bystanders)
        assert between() is not None
        del graph
        for _ in range(500):  # The driver destroys a graph in its own time.
            if between() is not None:
                time.sleep(0.01)
                capture()
        assert between() is None


def test_a_graph_has_its_own_constants_and_leaves_them_to_a_later_one(cupy):
    from autotune.backends.cuda.launch import _load

    source = "__constant__ float w; __global__ void k(float* y) { *y = w; }"
    roles = {"args": "y", "outputs": "y", "constants": "w"}
    kernel = autotune.TunableKernel(source, "k", space={"V": [1]}, grid=1, block=1, **roles)

    def capture(value):
        y, w = cupy.zeros(1, "float32"), cupy.full(1, value, "float32")
        stream.begin_capture()
        kernel(y, w=w)
        return stream.end_capture(), y, w

    with cupy.cuda.Stream() as stream:
        kept, modules = capture(-1), _load.cache_info().currsize
        for value in range(40):
            for graph, y, w in (capture(value), kept):
                graph.launch(stream)
                assert y == w
            time.sleep(0.01)  # The driver destroys a graph in its own time.
    assert _load.cache_info().currsize < modules + 20


def test_a_first_call_inside_a_pytorch_capture(torch, cache_dir):
    from autotune.plugins import pool

    (cache_dir / "binaries").unlink()  # so that it compiles and loads as well
    x, graph = torch.zeros((2, 47, 47, 12), device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = pool.avg_pool2d(x, (2, 7), divisor_override=2)
    x.fill_(3)
    graph.replay()
    assert (y == 21).all()


def test_a_call_runs_on_the_gpu_of_its_arrays(toy, cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("there is only one GPU")
    with cupy.cuda.Device(1):
        x = cupy.arange(3, dtype="float32")
    y = toy.reverse(x)
    assert (y.device.id, y.tolist(), cupy.cuda.Device().id) == (1, [4, 2, 0], 0)


def test_threads_on_their_own_default_streams_draw_in_order(cupy):
    from autotune.plugins import random

    def draw(generator, size):
        with cupy.cuda.Stream.ptds:
            return generator.uniform(size=size)

    sizes, shared, alone = [2**26, 4] * 4, random.Generator(3), random.Generator(3)
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        threads = [first, second] * 4
        drawn = [t.submit(draw, shared, n).result() for t, n in zip(threads, sizes, strict=True)]
        cupy.cuda.Device().synchronize()
    assert all((values == alone.uniform(size=values.size)).all() for values in drawn)


def test_a_generator_on_another_gpu_is_seeded_before_it_draws(cupy):
    from autotune.plugins import random

    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("there is only one GPU")
    here, there = (random.Generator(3, device=f"cuda:{n}").uniform(size=8) for n in range(2))
    assert here.tolist() == there.tolist()
