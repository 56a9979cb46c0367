import numpy as np
import pytest

import autotune

N = 100


@pytest.mark.parametrize("view", [slice(N), slice(1, N + 1)])
def test_views_are_read_and_written(make, arrays, view):
    x, z = arrays.put(np.arange(2 * N, dtype=np.float32)), arrays.put(np.zeros(2 * N, np.float32))
    make()(2.0, x[view], x[view], z[view], N)
    expected = np.zeros(2 * N)
    expected[view] = 3 * np.arange(2 * N)[view]
    np.testing.assert_array_equal(arrays.get(z), expected)


def test_an_output_may_overlap_an_input(make, arrays):
    x = arrays.put(np.arange(N + 4, dtype=np.float32))
    make()(2.0, x[:N], x[:N], x[4:], N)
    np.testing.assert_array_equal(arrays.get(x[4:]), 3 * np.arange(N))


def test_a_call_can_name_its_config(make, arrays):
    x, z = arrays.put(np.ones(N, np.float32)), arrays.put(np.ones(N, np.float32))
    saxpy = make(where=[lambda ITEMS, x: x.size % ITEMS == 0 or ITEMS == 3])
    for config, value in (({"ITEMS": 3}, 4), (None, 3), (autotune.Config("saxpy", ITEMS=3), 4)):
        saxpy(2.0, x, x, z, N, config=config)
        assert (arrays.get(z) == value).all()
    with pytest.raises(ValueError, match=r"where\[0\].* is false"):
        saxpy(2.0, x[:99], x[:99], z[:99], 99, config={"ITEMS": 2})


def test_constants_structs_options_and_shared_memory_reach_the_kernel(arrays):
    kernel = autotune.TunableKernel(
        """__constant__ short table[2];
        extern __shared__ double staged[];
        __global__ void k(double* out, float2 pair, double scale, const int* absent) {
          staged[0] = table[PICK] * scale + pair.y + EXTRA + !absent;
          *out = staged[0];
        }""",
        "k",
        args=("out", "pair", "scale", "absent"),
        outputs=("out",),
        constants=("table",),
        space={"PICK": np.array([1, 0])},
        grid=1,
        block=1,
        shared_bytes=8,
        options=lambda PICK: [f"-DEXTRA={10 * PICK}"],
    )
    out = arrays.put(np.zeros(1))
    for table in (np.int16([2, 3]), arrays.put(np.int16([4, 5]))):
        kernel(out, (0, 0.5), 0.1, None, table=table)
        assert arrays.get(out)[0] == pytest.approx(int(table[1]) * 0.1 + 11.5, rel=1e-15)


def test_pytorch_tensors_are_tuned_and_launched(make, backend):
    torch = pytest.importorskip("torch")
    x, z = torch.rand(2, N, device=backend.name, requires_grad=True)
    z = z.detach().clone()
    saxpy = make(space={"THREADS": [64], "ITEMS": [1]})
    saxpy.tune(2.0, x, x, z, N, expected={"z": 3 * x}, verify=lambda z: torch.allclose(z, 3 * x))
    version = z._version
    saxpy(3.0, x, x, z, N)
    torch.testing.assert_close(z, 4 * x)
    assert z._version > version


def test_a_repeated_call_notices_every_change(make, arrays):
    saxpy, put = make(), arrays.put
    x, z = put(np.arange(2 * N, dtype=np.float32)), put(np.zeros(2 * N, np.float32))
    for a, view, n in [(2.0, slice(N), N)] * 3 + [
        (4.0, slice(N), N),
        (2.0, slice(N), N - 1),
        (2.0, slice(1, N + 1), N),
        (3, slice(N), N),
    ]:
        z[:] = 0
        saxpy(a, x[view], x[view], z[:N], n)
        expected = (a + 1) * np.arange(2 * N)[view] * (np.arange(N) < n)
        np.testing.assert_array_equal(arrays.get(z[:N]), expected)
    with pytest.raises(ValueError, match="a must fit the kernel's float32"):
        saxpy(1e300, x[:N], x[:N], z[:N], N)
    saxpy(2.0, x[:N], x[:N], x[4 : N + 4], N)
    np.testing.assert_array_equal(arrays.get(x[4 : N + 4]), 3 * np.arange(N))
