// Blocks that read each other's shared memory, for kernels launched with `Launch(...,
// cluster=...)`. Before sm_90, and on the host, a cluster is one block.
#pragma once

namespace autotune {

// A barrier over the cluster. A block must not end while another may still read its shared memory.
__device__ __forceinline__ void sync_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#else
  __syncthreads();
#endif
}

// Where the cluster's block `rank` has what this block has at `shared`.
template <class Value>
__device__ __forceinline__ Value* in_block(unsigned rank, Value* shared) {
#if __CUDA_ARCH__ >= 900
  asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(rank));
#endif
  return shared;
}

}  // namespace autotune
