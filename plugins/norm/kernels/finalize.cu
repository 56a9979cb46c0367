// Between the passes: merges the partials of `norm_reduce`, writes the outputs that have one value
// for each channel, and leaves a table of [coefficients, channels] for `norm_apply`.
#include "merge.cuh"

KERNEL norm_finalize(Operands operands, Shape shape, Split reduced, const Real* partials,
                     Real* table) {
  const Column column(shape);
  await_previous_kernel();

  const Channel channel(operands, column.channel, column.writes());
  const Partial total = column.merge_blocks(partials, shape, reduced);
  if (!column.writes()) return;
  const Coefficients own = channel.finalize(operands, column.channel, true, total, shape.rows);
#pragma unroll
  for (int k = 0; k < coefficients; ++k) {
    table[size_t(k) * shape.channels + column.channel] = own.values[k];
  }
}
