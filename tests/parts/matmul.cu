// A matrix product as an outside plugin would write it, from the shared parts alone.
//
// It writes `before = a b + bias + residual` in float32, and `y = ACTIVATION(before * gate)`. These
// four are slices of columns, whose rows lie `pitch` apart.
#include <autotune/epilogue/columns.cuh>
#include <autotune/epilogue/elements.cuh>
#include <autotune/gemm/mainloop.cuh>
#include <autotune/gemm/matrix.cuh>
#include <autotune/gemm/tile_writer.cuh>

using namespace autotune;
using Element = DTYPE;

struct Config {
  using Element = ::Element;
  using SplitK = gemm::ClusterSplitK<SPLITS>;
  static constexpr int consumers = CONSUMERS, m64_tiles = M64_TILES, tile_n = TILE_N, stages = 3;
  static constexpr bool a_mn_major = A_MN_MAJOR, b_mn_major = B_MN_MAJOR;
};

// A step of the plugin's own.
struct Gate {
  const Element* gate;

  template <int count, class Place>
  __device__ void operator()(Vector<float, count>& values, const Place& place) const {
    place.read(gate, values, [&](const Vector<float, count>& factors) {
      for (int i = 0; i < count; ++i) values[i] *= factors[i];
    });
  }
};

extern "C" __global__ void __launch_bounds__(128 * CONSUMERS + 64, 1)
    matmul(const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map,
           gemm::MatrixGrid grid, const Element* bias, const Element* residual, const Element* gate,
           float* before, Element* y, int first, int pitch) {
  using A = gemm::MatrixLoader<Config, true>;
  using B = gemm::MatrixLoader<Config, false>;
  using Tile = gemm::MatrixTile<Config>;
  __shared__ gemm::Pipeline<Config::stages> a_pipeline, b_pipeline;
  if (threadIdx.x == 0) a_pipeline.init(4 * CONSUMERS), b_pipeline.init(4 * CONSUMERS);
  fence_barrier_init();

  const A a{{}, a_map, a_pipeline};
  const B b{{}, b_map, b_pipeline};
  const gemm::PersistentScheduler<gemm::MatrixGrid, Tile> scheduler{grid};
  const int producer = warp_index() - 4 * CONSUMERS;
  if (producer >= 0) {
    if (producer == 0 && lane_index() == 0) gemm::produce(a, scheduler);
    if (producer == 1 && lane_index() == 0) gemm::produce(b, scheduler);
    return;
  }

  const Epilogue epilogue(Bias(bias), Residual(residual + first), Store(before + first),
                          Gate{gate + first},
                          Store<Element, ActivationKind::ACTIVATION>(y + first));
  gemm::Mainloop<gemm::DenseMma<Element, 4>, A, B> mainloop{a, b};
  gemm::Accumulators<Element, M64_TILES, TILE_N> acc = {};
  await_previous_kernel();
  scheduler.for_each([&](const Tile& tile) {
    mainloop.run<false>(acc.values, tile);
    Config::SplitK::reduce(acc, gemm::shared_pointer<float>(b.address(Config::stages)));
    gemm::write_tile<Config::SplitK>(acc, gemm::MatrixOutput<Config>{grid, tile, pitch}, epilogue);
    __syncwarp();
  });
  if (SPLITS > 1) leave_cluster();
}
