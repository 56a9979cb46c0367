// One block of 64 threads. Each writes what every collective gives it.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_pipeline.h>

namespace cg = cooperative_groups;

extern "C" __global__ void warps(const int* x, int* y) {
  __shared__ int copied[64];
  const cg::thread_block block = cg::this_thread_block();
  const auto tile = cg::tiled_partition<8>(block);
  const int i = block.thread_rank(), mine = __ldg(x + i);
  __pipeline_memcpy_async(copied + i, x + i, sizeof(int));
  __pipeline_commit();
  __pipeline_wait_prior(0);
  block.sync();

  int among_odd = 0, equal;
  const unsigned odd = __ballot_sync(~0u, mine & 1);
  if (mine & 1) among_odd = __reduce_add_sync(odd, mine);
  __match_all_sync(~0u, i / 32, &equal);
  const int seen[] = {
      copied[63 - i],
      __shfl_sync(~0u, mine, 5),
      __shfl_up_sync(~0u, mine, 3),
      __shfl_down_sync(~0u, mine, 1, 16),
      __shfl_xor_sync(~0u, mine, 9),
      int(odd),
      among_odd,
      __any_sync(~0u, i == 40),
      __all_sync(~0u, i != 40),
      __popc(__match_any_sync(~0u, mine % 3)),
      equal,
      __reduce_max_sync(~0u, mine),
      __syncthreads_count(mine & 1),
      __syncthreads_or(i == 40),
      __syncthreads_and(i != 40),
      cg::reduce(tile, mine, cg::plus<int>()),
      tile.shfl(mine, 2),
      int(tile.ballot(mine & 1)),
      int(tile.meta_group_rank()),
  };
  memcpy(y + i * sizeof seen / sizeof(int), seen, sizeof seen);
}
