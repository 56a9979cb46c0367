// The first pass. Each block leaves a partial for each of its channels.
//
// UNROLL  the steps that a thread has in flight
#include "merge.cuh"

// Such a kernel is meant to run 1024 threads on a multiprocessor, and so must keep to 64 registers.
constexpr bool is_lean = !BACKWARD && UNROLL <= 4 && ALIGNED;

KERNEL_WITH_OCCUPANCY(is_lean ? 1024 : 512)
norm_reduce(Operands operands, Shape shape, Split split, Real* partials, unsigned head,
            int cached_steps) {
  prefetch_head(element_at(operands.x, 0u), head, 4096 / sizeof(Element));
  Tile tile(shape, split, Order::ascending);
  tile.uncached = tile.steps - cached_steps;
  await_previous_kernel();

  auto steps = in_batches<UNROLL>(tile.steps,
                                  [&](int step) { return FirstPass::fetch(operands, tile, step); });
  FirstPass pass(operands, shape, tile, steps.items[0]);
  steps.for_each([&](const auto& inputs, int step) { pass.add(operands, tile, inputs, step); });

  const Column column(shape);
  column.write_partial(partials, shape, split, column.merge_threads(pass, tile.steps, split));
}
