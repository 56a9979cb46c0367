import numpy as np
import pytest

from autotune import Device, Launch, Plan, Signature, Source, Tensor
from autotune.backends.program import Program
from autotune.contract import Rejected

KERNEL = Source.inline("""
#include <autotune/cluster.cuh>

extern "C" __global__ void read_neighbour(int* out) {
  __shared__ int mine;
  mine = blockIdx.x;
  autotune::sync_cluster();
  out[blockIdx.x] = *autotune::in_block((blockIdx.x + 1) % 4, &mine);
  autotune::leave_cluster();
}
""").kernel("read_neighbour")


@pytest.mark.parametrize(
    ("capability", "cluster", "reason"),
    [(80, 4, "no clusters"), (90, 3, "divide"), (90, 16, "8 blocks at most"), (90, 0, "divide")],
)
def test_a_cluster_that_cannot_launch_is_rejected(capability, cluster, reason):
    device = Device("GPU", f"sm_{capability}", 132, capability, 1 << 16, 1 << 20)
    with pytest.raises(Rejected, match=reason):
        Launch(KERNEL, 16, 1, ("out",), cluster=cluster).require_fit(device)


def test_blocks_of_a_cluster_read_each_others_shared_memory(gpu):
    if gpu.device.capability < 90:
        pytest.skip("the GPU has no clusters")
    plan = Plan([Launch(KERNEL, 8, 1, ("out",), cluster=4)])
    out = gpu.allocate(32)
    program = Program(gpu, plan, Signature({}, {"out": Tensor((8,), "int32")}))
    program.launch({"out": out.address}, gpu.stream)
    assert gpu.download(out, np.dtype(np.int32)).tolist() == [1, 2, 3, 0, 5, 6, 7, 4]
