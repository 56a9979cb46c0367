// The second pass. It starts at the last row, since the L2 still holds the end of the first pass.
//
// UNROLL     the steps that a thread has in flight
// FINALIZES  whether every block merges the partials for itself, which saves a launch. If so, the
//            workspace is that of `norm_reduce`, and otherwise the table of `norm_finalize`.
#include "merge.cuh"

// These need no more than 64 registers. Unbounded, a smooth activation takes a few more, and a
// multiprocessor then holds one block of 512 threads where it could hold two.
constexpr bool is_lean = !BACKWARD && !RESIDUAL && !FINALIZES && UNROLL <= 4 && ALIGNED;

// All earlier layers have ended before this kernel starts, so it can fetch their results while the
// partials are still being merged. `grad_residual` comes from the first pass, which may be running.
constexpr bool fetches_early = !FINALIZES && !SecondPass::reads_first_pass;

KERNEL_WITH_OCCUPANCY(is_lean ? 1024 : 512)
norm_apply(Operands operands, Shape shape, Split split, Split reduced, const Real* workspace) {
  const Tile tile(shape, split, Order::descending);
  if (!fetches_early) await_previous_kernel();
  auto steps = in_batches<UNROLL>(
      tile.steps, [&](int step) { return SecondPass::fetch(operands, tile, step); });
  if (fetches_early) await_previous_kernel();

  Reals of[coefficients];
  if constexpr (FINALIZES) {
    const Column column(shape);
    const Channel channel(operands, shape, column.channel, column.writes());
    const Partial total = column.merge_blocks(workspace, shape, reduced);
    column.broadcast(column.finalize(operands, shape, channel, total), of);
  } else {
#pragma unroll
    for (int k = 0; k < coefficients; ++k) {
      of[k] = read_vector(workspace + table_row(shape, k) + tile.channel);
    }
  }
  steps.for_each(
      [&](const auto& inputs, int step) { SecondPass::apply(operands, tile, of, inputs, step); });
}
