// A matrix product as an outside plugin would write it, from the shared parts alone.
//
// It writes `before = a b + bias + residual` in float32, and `y = ACTIVATION(before * gate)`. These
// four are slices of columns, whose rows lie `pitch` apart. The TMA stores y, unless K is split.
#include <autotune/epilogue/columns.cuh>
#include <autotune/epilogue/elements.cuh>
#include <autotune/gemm/mainloop.cuh>
#include <autotune/gemm/matrix.cuh>
#include <autotune/gemm/staged_writer.cuh>

using namespace autotune;
using Element = DTYPE;

struct Config : gemm::MatrixConfig {
  using Element = ::Element;
  using SplitK = gemm::ClusterSplitK<SPLITS>;
  static constexpr int tile_m = 64 * CONSUMERS * M64_TILES, tile_n = TILE_N;
  static constexpr int cluster_m = CLUSTER_M;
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

extern "C" __global__ void __launch_bounds__(128 * CONSUMERS + 32, 1)
    matmul(const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map,
           const __grid_constant__ TensorMap y_map, gemm::MatrixGrid grid, const Element* bias,
           const Element* residual, const Element* gate, float* before, Element* y, int pitch) {
  using Loader = gemm::MatrixLoader<Config>;
  using Acc = gemm::Accumulators<Element, M64_TILES, TILE_N>;
  constexpr auto activation = ActivationKind::ACTIVATION;
  __shared__ gemm::MatrixPipeline<Config> pipeline;
  if (threadIdx.x == 0) pipeline.init(4 * CONSUMERS, grid.stages);
  fence_barrier_init<CLUSTER_M>();

  const Loader loader{{}, a_map, b_map, grid, pipeline, gemm::warpgroup_row<M64_TILES>()};
  const gemm::MatrixScheduler<Config> scheduler{grid};
  if (warp_index() == 4 * CONSUMERS) {
    if (elect_one()) gemm::produce(loader, scheduler);
    return;
  }

  const Epilogue steps{Bias(bias), Residual(residual), Store(before), Gate{gate},
                       Activate<activation, Element>{}};
  const unsigned past_stages = loader.address(grid.stages);
  gemm::Mainloop<gemm::DenseMma<Element, 4>, Loader, gemm::MatrixB<Config>> mainloop{loader,
                                                                                     {{}, loader}};
  gemm::StagedWriter<Acc, Element, 2> writer(past_stages);
  Acc acc = {};
  await_previous_kernel();
  scheduler.for_each([&](const auto& tile) {
    const gemm::MatrixOutput<Config> output{grid, tile, pitch, &y_map};
    mainloop.run<false>(acc.values, tile);
    if constexpr (SPLITS > 1) {
      Config::SplitK::reduce(acc, gemm::shared_pointer<float>(past_stages));
      gemm::write_tile<Config::SplitK>(acc, output, Epilogue{steps, Store(y)});
    } else {
      writer.write_tile(acc, output, Epilogue{steps, Store(Staged<Element>{})});
    }
  });
  SPLITS > 1 ? leave_cluster() : writer.finish();
}
