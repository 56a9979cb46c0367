// Which values share their statistics. A batch norm sees one matrix, with a column for each
// channel. A group norm sees such a matrix for each sample, and pools the columns of a group.
//
// GROUPED  whether this is a group norm. If so, blockIdx.x counts the tiles of all the samples.
#pragma once

#include <autotune/divide.cuh>

#include "elements.cuh"

#if GROUPED
struct Shape {
  int rows, channels;  // of one sample
  int groups;
  Divisor group_width, tiles;

  __device__ __forceinline__ unsigned sample() const { return blockIdx.x / tiles; }
  __device__ __forceinline__ unsigned tile() const { return blockIdx.x - sample() * tiles.value; }

  // How many values one mean stands for.
  __device__ __forceinline__ int values() const { return rows * group_width.value; }

  __device__ __forceinline__ int group(unsigned channel) const { return channel / group_width; }
  __device__ __forceinline__ int first_in_group(int channel) const {
    return group(channel) * group_width.value;
  }

  // A channel's place in the means and the inverse deviations, which are [samples, groups].
  __device__ __forceinline__ int statistic(int channel) const {
    return sample() * groups + group(channel);
  }

  // The statistics of a vector of channels, which may lie in several groups.
  __device__ __forceinline__ Reals read_statistics(const Real* statistics, int channel) const {
    Reals values;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) values[i] = statistics[statistic(channel + i)];
    return values;
  }
};
#else
struct Shape {
  int rows, channels;

  static __device__ __forceinline__ unsigned sample() { return 0; }
  static __device__ __forceinline__ unsigned tile() { return blockIdx.x; }
  __device__ __forceinline__ int values() const { return rows; }
  static __device__ __forceinline__ int statistic(int channel) { return channel; }

  static __device__ __forceinline__ Reals read_statistics(const Real* statistics, int channel) {
    return read_vector(statistics + channel);
  }
};
#endif
