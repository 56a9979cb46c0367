from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autotune
from autotune.plugins import pool


@pytest.fixture(params=["native", "torch"])
def put(request, backend, arrays):
    """Makes a float32 array of each kind that the back end takes."""
    if request.param == "torch":
        torch = pytest.importorskip("torch")
        return lambda values: torch.tensor(np.array(values, np.float32), device=backend.name)
    return lambda values: arrays.put(np.array(values, np.float32))


def test_the_result_is_of_the_input_s_kind(toy, put):
    x = put([1, 2, 3])
    for scale in (2, 5):
        y = toy.reverse(x, scale=scale)
        assert (type(y), y.device, y.tolist()) == (type(x), x.device, [3 * scale, 2 * scale, scale])


def test_an_optional_input(toy, put):
    assert toy.reverse(put([1, 2]), put([10, 20])).tolist() == [14, 22]
    assert toy.reverse(put([1, 2])).tolist() == [4, 2]


def test_strided_and_unaligned_inputs(toy, put):
    x = put(np.arange(12))
    for view in (x[:4], x[1:5], x[::3], x.reshape(3, 4).T, x.reshape(3, 4)[:, 1:3]):
        assert toy.reverse(view).tolist() == (2 * np.flip(view.tolist())).tolist()


def test_awkward_numpy_inputs(toy):
    x = np.arange(4, dtype=np.float32)
    odd_address = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1)
    for view in (x[::-1], np.broadcast_to(x, (2, 4)), x.astype(">f4"), odd_address):
        assert toy.reverse(view).tolist() == (2 * np.flip(view)).tolist()


def test_awkward_tensors(toy):
    torch = pytest.importorskip("torch")
    assert toy.reverse(torch.tensor([3j])[0].imag).tolist() == 6
    assert toy.reverse(torch.tensor([3j]).conj()[0].imag).tolist() == -6
    for tensor in (torch.ones(2).to_sparse(), torch.ones(2, device="meta")):
        with pytest.raises(TypeError, match="a tensor must be"):
            toy.reverse(tensor)


def test_a_gradient_is_never_dropped(toy):
    torch = pytest.importorskip("torch")
    weight, plain = torch.nn.Parameter(torch.tensor([1.0, 2.0])), torch.ones(2)
    with torch.no_grad():
        assert toy.reverse(weight).tolist() == [4, 2]
        toy.reverse(plain, out=weight * 1)
    for call in (lambda: toy.reverse(weight), lambda: toy.reverse(plain, out=weight * 1)):
        with pytest.raises(ValueError, match="requires a gradient"):
            call()
    with torch.autograd.forward_ad.dual_level():
        assert toy.reverse(plain).tolist() == [2, 2]
        with pytest.raises(ValueError, match="x requires a gradient"):
            toy.reverse(torch.autograd.forward_ad.make_dual(plain, plain))
    with pytest.raises(ValueError, match=r"Use autotune\.torch\.avg_pool2d"):
        pool.avg_pool2d(weight.view(1, 1, 1, 2), 1)


def test_autograd_notices_a_write(toy):
    torch = pytest.importorskip("torch")
    saved = torch.ones(2)
    loss = (torch.ones(2, requires_grad=True) * saved).sum()
    toy.reverse(torch.ones(2), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_call_may_stand_in_a_compiled_function(toy, backend):
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    compiled = torch.compile(lambda x: toy.reverse(x + 1, mode="twice") * 3, backend="eager")
    for values in ([1, 2], [3, 4], [5, 6, 7]):
        x = torch.tensor(values, dtype=torch.float32, device=backend.name)
        assert compiled(x).tolist() == [6 * (value + 1) for value in values]


def test_an_empty_array(toy, put):
    assert toy.reverse(put(np.zeros((0, 3)))).shape == (0, 3)


@pytest.mark.parametrize("part", [slice(0, 3), slice(1, 4), slice(0, 6, 2)])
def test_out_is_filled_and_returned(toy, put, part):
    buffer, expected = put([9] * 6), np.full(6, 9)
    out, expected[part] = buffer[part], [6, 4, 2]
    assert toy.reverse(put([1, 2, 3]), out=out) is out
    assert buffer.tolist() == expected.tolist()


def test_two_outputs(toy, put):
    x, outs = put([1, 2]), (put([0, 0]), put([7, 7]))
    for out in (None, outs, list(outs)):
        assert [y.tolist() for y in toy.reverse(x, mode="pair", out=out)] == [[4, 2], [0, 1]]
    with pytest.raises(TypeError, match=r"one array for each of \['y', 'z'\], not 1"):
        toy.reverse(x, mode="pair", out=outs[0])
    with pytest.raises(ValueError, match="must not overlap"):
        toy.reverse(x, mode="pair", out=(outs[0], outs[0]))


def test_strided_outputs_may_interleave_but_not_overlap(toy, put):
    x, buffer = put([1, 2]), put([9] * 6)
    toy.reverse(x, mode="pair", out=(buffer[0:4:2], buffer[1:4:2]))
    assert buffer.tolist() == [4, 0, 2, 1, 9, 9]
    with pytest.raises(ValueError, match="must not overlap"):
        toy.reverse(x, mode="pair", out=(buffer[0:4:2], buffer[2:6:2]))


@pytest.mark.parametrize("shift", [0, 4, 996])
@pytest.mark.parametrize("argument", ["out", "y"])
def test_a_written_array_may_overlap_an_input(toy, put, argument, shift):
    values = np.arange(2000)
    toy.reverse(put(values[:1000]), **{argument: put(values[:1000])})  # the same memo entry
    buffer = put(values)
    result = toy.reverse(buffer[:1000], **{argument: buffer[shift:][:1000]})
    expected = 2 * values[999::-1] + (argument == "y") * values[shift:][:1000]
    assert result.tolist() == buffer[shift:][:1000].tolist() == expected.tolist()


def test_in_place_on_a_strided_array(toy, put):
    buffer = put([10, 0, 20, 0])
    toy.reverse(put([1, 2]), y=buffer[::2])
    assert buffer.tolist() == [14, 0, 22, 0]


@pytest.mark.parametrize("argument", ["out", "y"])
def test_arrays_that_cannot_be_written_are_refused(toy, argument):
    x, target = np.ones(2, np.float32), np.ones(2, np.float32)
    toy.reverse(x, **{argument: target})
    target.flags.writeable = False
    for array in (target, np.lib.stride_tricks.as_strided(x, (2,), (0,))):
        with pytest.raises(ValueError, match=f"{argument} is read-only or broadcast"):
            toy.reverse(x, **{argument: array})


def test_bad_operands_are_named(toy, put):
    x = put([1, 2])
    with pytest.raises(TypeError, match=r"x must be a CuPy array, .* not list"):
        toy.reverse([1.0])
    with pytest.raises(TypeError, match=r"x must be a CuPy array, .* not NoneType"):
        toy.reverse(None)
    with pytest.raises(TypeError, match=r"x must be a CuPy array, .* not MaskedArray"):
        toy.reverse(np.ma.array([1, 2], np.float32, mask=[0, 1]))
    with pytest.raises(ValueError, match=r"bias must have shape \(2,\), not \(1,\)"):
        toy.reverse(x, x[:1])
    with pytest.raises(TypeError, match=r"out must be a CuPy array, .* not list"):
        toy.reverse(x, out=[])
    with pytest.raises(ValueError, match="out must have shape"):
        toy.reverse(x, out=put([1]))
    with pytest.raises(TypeError, match="out must have dtype float32, not bool"):
        toy.reverse(x, out=x > 0)
    with pytest.raises(TypeError, match=r"the scalars must be \['scale'\]"):
        toy.dispatch(x, None, None, "plain", None)


def test_kinds_do_not_mix(toy):
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="bias is a PyTorch tensor on the CPU, but x is a NumPy"):
        toy.reverse(np.ones(2, np.float32), torch.ones(2))


def test_devices_do_not_mix(toy, gpu):
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match=r"out is a PyTorch tensor on the CPU, but x .* cuda:0"):
        toy.reverse(torch.ones(2, device="cuda"), out=torch.ones(2))


def test_threads_share_a_call_and_not_its_workspace(toy, put):
    inputs = [put(np.arange(5000) + index) for index in range(8)]

    def all_right(index):
        results = [toy.reverse(inputs[index], mode="twice", scale=index) for _ in range(25)]
        return all((result == index * inputs[index]).all() for result in results)

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(all_right, range(8)))


def test_a_state_can_be_any_op_s_operand(toy, put, backend):
    state = autotune.State(np.array([10, 20], np.float32), backend.name)
    for _ in range(2):
        assert toy.reverse(put([1, 2]), y=state) is state
    assert state.read().tolist() == [18, 24]
