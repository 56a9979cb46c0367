// Cooperative groups: the block, its tiles of up to a warp, and the grid.
#pragma once

namespace cooperative_groups {

struct thread_block {
  static void sync() { __syncthreads(); }
  static unsigned thread_rank() { return autotune::host::current.thread; }
  static unsigned num_threads() { return autotune::host::current.block->threads; }
  static unsigned size() { return num_threads(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 dim_threads() { return blockDim; }
  static dim3 group_dim() { return blockDim; }
};

struct grid_group {
  using Count = unsigned long long;
  static bool is_valid() { return true; }
  static void sync() {
    __syncthreads();
    if (thread_block::thread_rank() == 0) autotune::host::wait_for(autotune::host::whole_grid);
    __syncthreads();
  }
  static Count num_blocks() { return Count(gridDim.x) * gridDim.y * gridDim.z; }
  static Count block_rank() {
    return (Count(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  static Count num_threads() { return num_blocks() * thread_block::size(); }
  static Count size() { return num_threads(); }
  static Count thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }
};

template <unsigned tile_size, class Parent = void>
struct thread_block_tile {
  static_assert(tile_size <= warpSize, "the CPU back end has no tiles wider than a warp");

  unsigned parent_rank, parent_size;

  static constexpr unsigned size() { return tile_size; }
  static constexpr unsigned num_threads() { return tile_size; }
  static unsigned thread_rank() { return thread_block::thread_rank() % tile_size; }
  unsigned meta_group_rank() const { return parent_rank / tile_size; }
  unsigned meta_group_size() const { return (parent_size + tile_size - 1) / tile_size; }

  static unsigned first_lane() { return autotune::host::lane() - thread_rank(); }
  static unsigned lanes() { return ~0u >> (warpSize - tile_size) << first_lane(); }

  static void sync() { __syncwarp(lanes()); }
  static int any(int vote) { return __any_sync(lanes(), vote); }
  static int all(int vote) { return __all_sync(lanes(), vote); }
  static unsigned ballot(int vote) { return __ballot_sync(lanes(), vote) >> first_lane(); }

  // clang-format off
  template <class Value>
  static Value shfl(Value a, int from) { return __shfl_sync(lanes(), a, from, tile_size); }
  template <class Value>
  static Value shfl_up(Value a, int by) { return __shfl_up_sync(lanes(), a, by, tile_size); }
  template <class Value>
  static Value shfl_down(Value a, int by) { return __shfl_down_sync(lanes(), a, by, tile_size); }
  template <class Value>
  static Value shfl_xor(Value a, int flip) { return __shfl_xor_sync(lanes(), a, flip, tile_size); }
  // clang-format on
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }

template <unsigned tile_size, class Parent>
inline thread_block_tile<tile_size> tiled_partition(const Parent& parent) {
  return {parent.thread_rank(), parent.size()};
}

template <class Group>
inline void sync(const Group& group) {
  group.sync();
}

}  // namespace cooperative_groups
