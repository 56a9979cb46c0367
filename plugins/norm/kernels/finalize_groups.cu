// `norm_finalize` for a group norm, whose groups may be of any width. A block has one group of one
// sample for its tile, and its size is a power of two.
#include "merge.cuh"

constexpr int held = 4;  // A thread keeps this many partials for both rounds of the merge.

KERNEL norm_finalize_groups(Operands operands, Shape shape, Split reduced, const Real* partials,
                            Real* table) {
  const int width = shape.group_width.value, first = shape.tile() * width;
  const unsigned count = reduced.blocks * width;
  partials += partials_before(shape, reduced);
  // All but the first pass has ended, so only the partials need the wait.
  launch_next_kernel();
  Channel channel(operands, shape, first + min(int(threadIdx.x), width - 1), false);
  await_previous_kernel();

  const auto partial = [&](unsigned i) -> Counted {
    if (i >= count) return {};
    const int column = first + take_coordinate(i, shape.group_width);
    const Real weight = value_or(operands.weight, column, 1);
    return {read_partial(partials, shape, i, column).in_group(weight), reduced.rows_of_block(i)};
  };
  Counted own[held];
#pragma unroll
  for (int i = 0; i < held; ++i) own[i] = partial(threadIdx.x + i * blockDim.x);
  const Partial total = merge_group(partial(0).partial, shape, [&](Total& total) {
#pragma unroll
    for (const Counted& each : own) total.add(each.partial, each.rows);
#pragma unroll 4
    for (unsigned i = threadIdx.x + held * blockDim.x; i < count; i += blockDim.x) {
      const Counted each = partial(i);
      total.add(each.partial, each.rows);
    }
    total.add_other_threads();
  });

  for (int index = first + threadIdx.x; index < first + width; index += blockDim.x) {
    if (index >= first + blockDim.x) channel = Channel(operands, shape, index, false);
    write_coefficients(table, shape, index,
                       channel.finalize(operands, shape, index, index == first, total));
  }
}
