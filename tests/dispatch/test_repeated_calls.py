"""A repeated call on CuPy arrays is prepared only once, and nothing else changes."""

import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import autotune
from autotune.dispatch import forget_choices, memo
from autotune.dispatch.arrays import HOST
from autotune.plugins import conv, pool

dispatcher = sys.modules["autotune.dispatch.dispatcher"]


class HostArray:
    """As much of a CuPy array as dispatch uses, in memory that the CPU back end can reach."""

    def _init(self, shape, dtype, *layout):
        return self._wrap(np.empty(shape, dtype))

    def _wrap(self, values):
        self.shape, self.dtype, self.strides = values.shape, values.dtype, values.strides
        self.flags, self._c_contiguous = values.flags, values.flags.c_contiguous
        self.data = SimpleNamespace(ptr=values.ctypes.data, device_id=HOST)
        self._values, self.itemsize, self.tolist = values, values.itemsize, values.tolist
        return self

    def __getitem__(self, index):
        return type(self)()._wrap(self._values[index])

    def copy(self, order):
        return type(self)()._wrap(self._values.copy(order))


@pytest.fixture
def put(backend, arrays, monkeypatch):
    """Makes a batch of one row with one channel: a CuPy array, or on the CPU a stand-in."""
    make = arrays.put
    if not backend.device.is_gpu:
        ndarray = type("ndarray", (HostArray,), {"__module__": "cupy"})
        cuda = SimpleNamespace(
            get_current_stream=lambda ordinal=None: SimpleNamespace(ptr=0),
            runtime=SimpleNamespace(getDeviceCount=lambda: 1, streamIsCapturing=bool),
        )
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=ndarray, cuda=cuda))

        def make(values):
            return ndarray()._wrap(values)

    return lambda values, dtype="float32": make(np.array(values, dtype).reshape(1, -1, 1))


def row(array):
    return np.ravel(array.tolist()).tolist()


def test_a_repeated_call_takes_its_own_arrays(put, monkeypatch):
    def layer(x, weight, bias, residual):
        bias = None if bias is None else put([bias])[0, 0]
        return row(conv.conv1d(put(x), put([weight]), bias, residual=residual and put(residual)))

    calls = [(None, None), (10, None), (None, [100, 200])]
    assert [layer([1, 2], 2, *rest) for rest in calls] == [[2, 4], [12, 14], [102, 204]]
    monkeypatch.setattr(dispatcher, "Call", None)
    assert [layer([3, 4], 3, *rest) for rest in calls] == [[9, 12], [19, 22], [109, 212]]


def test_other_layouts_and_options_take_other_ways(put):
    x = put([1, 5, 2, 6, 3, 7, 4, 8])
    for _ in range(2):
        assert row(pool.max_pool1d(x[:, :4], 2)) == [5, 6]
        assert row(pool.max_pool1d(x[:, 1:5], 2)) == [5, 6]
        assert row(pool.max_pool1d(x[:, ::2], 2)) == [2, 4]
        assert row(pool.max_pool1d(x[:, :6], 2)) == [5, 6, 7]
        assert row(pool.max_pool1d(x[:, :4], [2], 1)) == [5, 5, 6]
        assert row(pool.max_pool1d(x[:, :4], range(2, 3), np.int32(1))) == [5, 5, 6]
        assert row(pool.max_pool1d(put([1, 5, 2, 6], "float64"), 2)) == [5, 6]
        assert list(map(row, pool.max_pool1d(x[:, :4], 2, return_indices=True))) == [[5, 6], [1, 3]]
        assert pool.max_pool1d(x[:0], 2).shape == (0, 4, 1)
        assert pool.max_pool1d(x[:, :4], 2, out=(out := put([0, 0]))) is out
        assert row(pool.max_pool1d(x[:, :4], np.int32(2))) == [5, 6]
        for same_or_same_bytes in (2.0, np.int32(2).view("float32")):
            with pytest.raises(TypeError, match="kernel_size"):
                pool.max_pool1d(x[:, :4], same_or_same_bytes)


def test_an_unaligned_array_does_not_take_an_aligned_one_s_call(put):
    x = put(range(8))
    for start in (0, 4, 1):
        pool.max_pool1d(x[:, start : start + 4], 2)
    assert len(memo.calls) == 2


def test_a_repeated_call_is_still_explained_recorded_and_forgotten(put, tmp_path):
    x = put([1, 5, 2, 6])
    pool.max_pool1d(x, 2)
    assert autotune.explain(pool.max_pool1d, x, 2).op == "max_pool"
    with autotune.record(path := tmp_path / "calls.toml"):
        pool.max_pool1d(x, 2), pool.max_pool1d(x, 2)
    assert [problem["count"] for problem in tomllib.loads(path.read_text())["problem"]] == [2]
    forget_choices()
    assert not memo.calls
    pool.max_pool1d(x, 2)
    assert len(memo.calls) == 1


def test_threads_share_a_call(put):
    inputs = [put([index] * 4) for index in range(8)]

    def all_right(index):
        return all(row(pool.max_pool1d(inputs[index], 2)) == [index] * 2 for _ in range(50))

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(all_right, range(8)))


def test_a_repeated_call_follows_the_current_stream_into_a_graph(gpu):
    cupy = pytest.importorskip("cupy")
    x = cupy.zeros((1, 4, 1), "float32")
    pool.max_pool1d(x, 2), pool.max_pool1d(x, 2)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        y = pool.max_pool1d(x, 2)
        graph = stream.end_capture()
        x.fill(3)
        graph.launch(stream)
        assert row(y) == [3, 3]
