"""A bound program takes its values by position."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from autotune import Launch, Plan, Signature, Source, Tensor, TensorMap
from autotune.backends.program import Program
from autotune.contract import UsageError

SOURCE = Source.inline(
    'extern "C" __global__ void add(int* y, int step) { y[threadIdx.x] += step; }'
)
ADD = Launch(SOURCE.kernel("add"), 1, 2, ("y", "step"))
SIGNATURE = Signature({}, {"y": Tensor((2,), "int32")}, {"step": np.int32(0)})


@pytest.fixture
def program(backend):
    return Program(backend, Plan([ADD, ADD], zeroed=("y",)), SIGNATURE)


def read(backend, memory):
    return backend.download(memory, np.dtype("int32")).tolist()


def test_values_come_in_the_order_of_the_names(backend, program):
    y = backend.allocate(8)
    program.bound(["step", "unused", "y"])(3, None, y.address, backend.stream)
    assert read(backend, y) == [6, 6]
    program.bound(["y", "step"])(y.address, 4.0, backend.stream)
    assert read(backend, y) == [8, 8]
    with pytest.raises(TypeError, match="also needs step"):
        program.bound(["y"])


def test_a_bad_scalar_launches_nothing(backend, program):
    y, launch = backend.allocate(8), program.bound(["y", "step"])
    launch(y.address, 1, backend.stream)
    with pytest.raises(UsageError, match="step must fit"):
        launch(y.address, 0.5, backend.stream)
    assert read(backend, y) == [2, 2]


def test_threads_keep_their_values_apart(backend, program):
    launch, stream = program.bound(["y", "step"]), backend.stream
    outputs = [backend.allocate(8) for _ in range(8)]

    def repeat(step):
        for _ in range(50):
            launch(outputs[step].address, step, stream)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(repeat, range(8)))
    assert [read(backend, y) for y in outputs] == [[2 * step] * 2 for step in range(8)]


def test_a_remembered_tensor_map_is_the_one_that_the_driver_would_encode(gpu):
    if gpu.device.capability < 90:
        pytest.skip("the GPU has no tensor maps")
    described = TensorMap("x", "float16", (64, 64), (128,), (64, 8), swizzle=128)
    maps, memory = gpu.tensor_maps(described), gpu.allocate(1 << 20)
    addresses = [memory.address + 128 * (step % 300) for step in (0, 1, 0, *range(600))]
    fresh = [gpu.tensor_maps(described)[address] for address in addresses]
    assert [maps[address] for address in addresses] == fresh
    assert len(maps) < len(set(fresh)) == 300
