import itertools

import numpy as np
import pytest

from autotune import Source, TunableKernel
from autotune.backends.binaries import build
from autotune.backends.elf import Elf
from autotune.backends.resources import Resources
from autotune.conformance.architecture import device_model

HUNGRY = Source.inline("""
__global__ void hungry(float* y, int n) {
  float held[HELD];
  for (int i = 0; i < HELD; ++i) held[i] = y[i * n];
#pragma unroll 1
  for (int step = 0; step < n; ++step) {
#pragma unroll
    for (int i = 0; i < HELD; ++i) held[i] = held[i] * held[(i + 1) % HELD] + y[step];
  }
  for (int i = 0; i < HELD; ++i) y[i * n] = held[i];
}""")


@pytest.mark.parametrize(
    ("architecture", "threads", "registers", "shared_bytes", "warps", "most"),
    [
        ("sm_90", 256, 32, 0, 64, 64),
        ("sm_90", 32, 16, 0, 32, 64),  # 32 blocks
        ("sm_90", 128, 168, 0, 12, 64),  # 3 warps in each of 4 register files
        ("sm_90", 128, 32, 114 << 10, 4, 64),  # The reserved KiB keeps out a second block.
        ("sm_90", 1024, 65, 0, 0, 64),
        ("sm_86", 1024, 32, 0, 32, 48),
        ("sm_75", 33, 32, 32 << 10, 4, 32),
    ],
)
def test_occupancy(architecture, threads, registers, shared_bytes, warps, most):
    resources = Resources.of(device_model(architecture), threads, registers, 0, shared_bytes)
    assert resources.occupancy == warps / most


@pytest.mark.parametrize("held", [1, 30, 75, 150])
def test_occupancy_is_the_driver_s(gpu, held):
    import cupy

    binary = build(gpu.compiler, HUNGRY.kernel("hungry", HELD=held))
    module = cupy.cuda.function.Module()
    module.load(binary.image)
    function = module.get_function(binary.symbol)
    most = cupy.cuda.Device().attributes["MaxThreadsPerMultiProcessor"]
    for threads, shared in itertools.product((32, 96, 256, 1024), (0, 7000, 20_000, 48 << 10)):
        blocks = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
            function.ptr, threads, shared
        )
        ours = Resources.of(gpu.device, threads, binary.registers, 0, shared)
        assert ours.occupancy == blocks * threads / most, (threads, shared, binary.registers)


@pytest.mark.parametrize("cap", [32, 255])
def test_a_cubin_says_what_ptxas_reports(nvrtc, cap):
    binary = build(nvrtc, HUNGRY.kernel("hungry", HELD=60).with_options(f"--maxrregcount={cap}"))
    registers, stack_bytes = Elf(binary.image).registers_and_stack_bytes()
    assert registers == binary.registers
    assert bool(stack_bytes) == bool(binary.spilled_bytes) == (cap == 32)


def test_a_kernel_s_resources_need_no_gpu(nvrtc):
    kernel = TunableKernel(
        HUNGRY.text.replace("{", "{ __shared__ float s[64]; s[n] = n; y[n] = s[n / 2];", 1),
        "hungry",
        args="y n",
        updates="y",
        space={"HELD": [4, 100], "CAP": [255, 32]},
        where=[lambda HELD, CAP: CAP == 255 or HELD > 4],
        block=256,
        grid=1,
        shared_bytes=lambda n: 1000 * n,
        options=lambda CAP: f"--maxrregcount={CAP}",
    )
    y = np.zeros(8, np.float32)
    first, roomy = kernel.resources(y, 2), kernel.resources(y, 2, config={"HELD": 100})
    capped = kernel.resources(y, 2, arch="sm_80", config={"HELD": 100, "CAP": 32})
    assert (first.spill_bytes, first.shared_bytes, first.occupancy) == (0, 2256, 1)
    assert (roomy.registers > 100, roomy.spill_bytes, roomy.occupancy <= 0.25) == (True, 0, True)
    assert (capped.registers, capped.spill_bytes > 0) == (32, True)
    with pytest.raises(ValueError, match="is rejected"):
        kernel.resources(y, 2, config={"CAP": 32})
    with pytest.raises(ValueError, match="must be like sm_80"):
        kernel.resources(y, 2, arch="hopper")
