// Both passes in one launch. The gridDim.y blocks of a cluster hold every row of a tile of channels
// in their shared memory, and read each other's partials there. No cluster waits for another.
// Only a group norm's backward leaves `partials`, for `norm_sum_samples`.
//
// UNROLL  the steps that a thread has in flight, of the tensors that are not kept
#include <autotune/cluster.cuh>

#include "merge.cuh"

constexpr int copies_ahead = 12;  // in steps

KERNEL norm_resident(Operands operands, Shape shape, Split split, unsigned head, Real* partials) {
  prefetch_head(element_at(operands.x, 0u), head, 4096 / sizeof(Element));
  const Tile tile(shape, split, Order::ascending);
  const Column column(shape);
  await_previous_kernel();

  const auto start_copies = [&](int step) {
    if (step < tile.steps) FirstPass::start_copies(operands, tile, step);
    commit_copies();
  };
#pragma unroll 4
  for (int step = 0; step < copies_ahead; ++step) start_copies(step);
  const Channel channel(operands, shape, column.channel, column.writes());
  auto first_steps = in_batches<UNROLL>(tile.steps, [&](int step) {
    start_copies(step + copies_ahead);
    await_copies<copies_ahead>();
    return FirstPass::fetch(operands, tile, step);
  });
  FirstPass pass(operands, shape, tile, first_steps.items[0]);
  first_steps.for_each(
      [&](const auto& inputs, int step) { pass.add(operands, tile, inputs, step); });

  __shared__ Partial posted[widest_tile];
  const Partial own = column.merge_threads(pass, tile.steps, split);
  if (column.leads()) posted[column.index] = own;
  sync_cluster();
  if (GROUPED && BACKWARD) column.write_partial(partials, shape, split, own);
  auto second_steps = in_batches<UNROLL>(
      tile.steps, [&](int step) { return SecondPass::fetch(operands, tile, step); });
  const Counted total = merge_serially<8>(
      column.leads() ? split.blocks : 0,
      [&](int block) { return *in_block(block, posted + column.index); },
      [&](int block) { return split.rows_of_block(block); });

  Reals of[coefficients];
  column.broadcast(column.finalize(operands, shape, channel, total.partial), of);
  second_steps.for_each(
      [&](const auto& inputs, int step) { SecondPass::apply(operands, tile, of, inputs, step); });
  leave_cluster();
}
