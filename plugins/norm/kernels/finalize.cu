// Between the passes: merges the partials of `norm_reduce`, writes the outputs that have one value
// for each channel, and leaves a table of coefficients for `norm_apply`.
#include "merge.cuh"

KERNEL norm_finalize(Operands operands, Shape shape, Split reduced, const Real* partials,
                     Real* table) {
  const Column column(shape);
  // Without a first pass, the previous kernel is another layer's, and may still be writing x.
  if (TRAINING || BACKWARD) launch_next_kernel();
  await_previous_kernel();

  const Channel channel(operands, shape, column.channel, column.writes());
  const Partial total = column.merge_blocks(partials, shape, reduced);
  if (!column.writes()) return;
  write_coefficients(table, shape, column.channel,
                     channel.finalize(operands, shape, column.channel, true, total));
}
