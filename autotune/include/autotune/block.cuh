// A thread's place in its block, and the block's dynamic shared memory.
#pragma once

namespace autotune {

__device__ __forceinline__ int lane_index() { return threadIdx.x % 32; }

// Equals `threadIdx.x / 32`, but the compiler knows that it is the same in all lanes.
__device__ __forceinline__ int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

template <class Value>
__device__ __forceinline__ Value* shared_at(unsigned byte) {
  extern __shared__ uint4 shared[];
  return reinterpret_cast<Value*>(reinterpret_cast<char*>(shared) + byte);
}

}  // namespace autotune
