"""Tensors with strides: their description, their checks, and calls on views."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

import autotune
from autotune import Algorithm, Config, Launch, Op, Plan, Signature, Source, Tensor, layout_field
from autotune.measure.checker import WrongResult
from autotune.store import problem_fields
from tests.plugins.harness import check

SOURCE = Source.inline("""
__global__ void mirror(const float* x, float* y, int row, int column, int pitch, int fault) {
  const int i = blockIdx.x, j = threadIdx.x, last = blockDim.x - 1;
  y[i * pitch + j] = x[i * row + (last - j) * column];
  if (i > 0 || j != last) return;
  if (fault == 1) y[j + 1] = 0;
  if (fault == 2) y[j] += 0 * x[j + 1];
  if (fault == 3) const_cast<float*>(x)[j + 1] = 0;
  if (fault == 4) y[j + 1] = x[j + 1];
}""")


@dataclass(frozen=True)
class Mirror:
    shape: tuple[int, ...] = (3, 4)
    x_strides: tuple[int, ...] = layout_field(())
    y_pitch: int = layout_field(0)


def tensors(problem):
    y = Tensor(problem.shape, "float32").pitched(problem.y_pitch)
    return Signature({"x": Tensor(problem.shape, "float32", problem.x_strides)}, {"y": y})


def plan(problem, device, fault):
    x, y = tensors(problem).tensors.values()
    args = "x", "y", *x.stride(), y.pitch, fault
    return Plan([Launch(SOURCE.kernel("mirror"), *problem.shape, args)])


ALGORITHMS = {"rows": Algorithm(plan, {"fault": range(5)})}
OP = Op("mirror", Mirror, tensors, lambda problem, x: x[:, ::-1], ALGORITHMS)


@autotune.dispatcher(OP, "x", strided=("x", "out"))
def mirror(x, out):
    return Mirror(x.shape, x.strides, (out.pitch or 0) if out and out.strides else 0)


def test_equal_layouts_are_equal_tensors():
    dense = Tensor((2, 1, 3), "float16")
    assert Tensor((2, 1, 3), "float16", (3, 99, 1)) == dense.pitched(3) == dense.pitched(0) == dense
    assert Tensor((2, 0), "float16", (7, 1)).is_dense
    assert (dense.stride(), dense.pitch, dense.alignment) == ((3, 3, 1), 3, 2)
    sliced = Tensor((2, 1, 3), "float16", (8, 5, 1))
    assert sliced == dense.pitched(8) != dense == sliced.dense
    assert (sliced.pitch, sliced.nbytes, sliced.span_bytes) == (8, 12, 22)
    assert Tensor((3, 2), "float16", (1, 12)).alignment == 8


@pytest.mark.parametrize("strides", [(1, 2, 6), (30, 8, 1), (0, 8, 1), (24, 8, 2)])
def test_uneven_rows_have_no_pitch(strides):
    assert Tensor((2, 3, 4), "float32", strides).pitch is None


@pytest.mark.parametrize("strides", [(-4, 1), (3, 1), (1, 1), (4,)])
def test_strides_that_no_kernel_could_follow_are_refused(strides):
    with pytest.raises(ValueError, match="strides"):
        Tensor((3, 4), "float32", strides)


def test_only_inputs_are_broadcast_and_are_read_once():
    row, y = Tensor((3, 4), "float32", (0, 1)), Tensor((3, 4), "float32")
    assert Signature({"x": row}, {"y": y}).bytes_read == 16
    with pytest.raises(TypeError, match="cannot be broadcast"):
        Signature({}, {"y": row})


def test_a_dense_problem_s_key_has_no_layout():
    assert problem_fields(Mirror()) == {"shape": [3, 4]}
    assert problem_fields(Mirror(y_pitch=8)) == {"shape": [3, 4], "y_pitch": 8}


@pytest.mark.parametrize("strides", [(), (7, 1), (1, 5), (0, 1), (1, 0), (16, 2)])
def test_a_kernel_that_follows_the_strides_passes(backend, strides):
    for pitch, alignment in itertools.product((0, 9), (16, 4)):
        assert (
            check(backend, OP, Mirror((3, 4), strides, pitch), Config("rows"), alignment).error == 0
        )


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        (1, r"wrote between the rows of y, near y\[0, 3\]"),
        (2, r"y\[0, 3\] .* and should be"),
        (3, r"modified the input x, near x\[0, 3\]"),
        (4, "wrote between the rows of y"),
    ],
)
def test_a_kernel_that_strays_between_rows_fails(backend, fault, finding):
    with pytest.raises(WrongResult, match=finding):
        check(backend, OP, Mirror((3, 4), (6, 1), 6), Config("rows", fault=fault))


@pytest.fixture(params=["native", "torch"])
def put(request, backend, arrays):
    if request.param == "torch":
        torch = pytest.importorskip("torch")
        return lambda values: torch.tensor(values, device=backend.name)
    return lambda values: arrays.put(values.copy())


WHOLE = np.arange(48, dtype=np.float32).reshape(4, 12)


@pytest.fixture
def copies(monkeypatch):
    """Has an item for each call that took the way through copies."""
    from autotune.dispatch.runner import Runner

    made, on_copies = [], Runner._on_copies
    monkeypatch.setattr(Runner, "_on_copies", lambda *args: made.append(1) or on_copies(*args))
    return made


def test_views_need_no_copy(put, copies):
    whole = put(WHOLE)
    for x in (whole[:, 1:5], whole[:, :4].T, whole[:, ::3]):
        assert mirror(x).tolist() == np.flip(x.tolist(), 1).tolist()
    expected = WHOLE.copy()
    expected[:, 4:8] = WHOLE[:, 3::-1]
    mirror(whole[:, :4], out=whole[:, 4:8])
    assert (whole.tolist(), copies) == (expected.tolist(), [])


@pytest.mark.parametrize("start", range(9))
def test_a_slice_that_overlaps_the_output_is_copied(put, copies, start):
    whole, expected = put(WHOLE), WHOLE.copy()
    expected[:, 4:8] = np.flip(WHOLE[:, start : start + 4], 1)
    mirror(whole[:, start : start + 4], out=whole[:, 4:8])
    assert (whole.tolist(), bool(copies)) == (expected.tolist(), 0 < start < 8)


def test_other_layouts_are_copied(put):
    out = put(np.zeros((4, 4), np.float32))
    mirror(put(WHOLE)[:, :4], out=out.T)
    assert out.T.tolist() == WHOLE[:, 3::-1].tolist()
    windows = np.lib.stride_tricks.sliding_window_view(WHOLE[0], 4)
    for x in (WHOLE[::-1], windows, WHOLE.astype(">f4")[:, :4]):
        assert mirror(x).tolist() == x[:, ::-1].tolist()


def test_a_broadcast_row_of_the_output_is_copied():
    out = WHOLE.copy()
    mirror(np.broadcast_to(out[0], out.shape), out=out)
    assert out.tolist() == [WHOLE[0, ::-1].tolist()] * 4


def test_a_misspelt_array_is_refused():
    with pytest.raises(ValueError, match="ouy"):
        autotune.dispatcher(OP, "x", strided=("ouy",))
