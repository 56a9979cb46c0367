// `norm_finalize` for a group norm, whose groups may be of any width. A block has one group of one
// sample for its tile, and its size is a power of two.
#include "merge.cuh"

KERNEL norm_finalize_groups(Operands operands, Shape shape, Split reduced, const Real* partials,
                            Real* table) {
  const int width = shape.group_width.value, first = shape.tile() * width;
  partials += partials_before(shape, reduced);
  await_previous_kernel();

  const auto partial = [&](int block, int channel) {
    const Real weight = value_or(operands.weight, channel, 1);
    return read_partial(partials, shape, block, channel).in_group(weight);
  };
  const Partial total = merge_group(partial(0, first), shape, [&](Total& total) {
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < reduced.blocks * width; i += blockDim.x) {
      unsigned block = i;
      const int channel = first + take_coordinate(block, shape.group_width);
      total.add(partial(block, channel), reduced.rows_of_block(block));
    }
    total.add_other_threads();
  });

  for (int index = first + threadIdx.x; index < first + width; index += blockDim.x) {
    const Channel channel(operands, shape, index, false);
    write_coefficients(table, shape, index,
                       channel.finalize(operands, shape, index, index == first, total));
  }
}
