// Copies a tensor from one layout and dtype to another. It serves checks, so it is plain, not fast.
//
// SOURCE, TARGET  the element types
// RANK            the number of axes, which are given from the innermost outwards
// CHUNK           the consecutive elements that a thread takes at a time
#include <autotune/numeric.cuh>
#include <autotune/same_type.cuh>

using Count = unsigned long long;

struct Axis {
  Count size, source_stride, target_stride;
};

struct Axes {
  Axis each[RANK];
};

template <class Target, class Source>
__device__ Target converted(Source value) {
  if constexpr (autotune::is_same_type<Source, Target>)
    return value;
  else
    return autotune::Wide<Target>(autotune::Wide<Source>(value));
}

extern "C" __global__ void convert(const SOURCE* source, TARGET* target, Count count, Axes axes) {
  const Count first = (Count(blockIdx.x) * blockDim.x + threadIdx.x) * CHUNK;
  for (Count start = first; start < count; start += Count(gridDim.x) * blockDim.x * CHUNK) {
    for (Count i = start; i < start + CHUNK && i < count; ++i) {
      Count rest = i, from = 0, to = 0;
#pragma unroll
      for (int axis = 0; axis < RANK; ++axis) {
        const Count index = axis == RANK - 1 ? rest : rest % axes.each[axis].size;
        rest /= axes.each[axis].size;
        from += index * axes.each[axis].source_stride;
        to += index * axes.each[axis].target_stride;
      }
      target[to] = converted<TARGET>(source[from]);
    }
  }
}
