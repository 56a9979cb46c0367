// A product's sums in plain arithmetic, and how a split of its depth is shared out and delivered.
#pragma once

#include "product.cuh"

struct Range {
  Index first, end;
};

// Where blocks that share one output's depth leave their sums, for merge.cu to add in order.
struct Partials {
  Sum* sums;  // [gridDim.z, outputs]
  Index outputs;
};

// This block's share of `depth`, which starts at a multiple of `unit`.
template <bool split, int unit>
__device__ __forceinline__ Range share_of(Index depth) {
  if (!split) return {0, depth};
  const Index share = ((depth + unit - 1) / unit + gridDim.z - 1) / gridDim.z * unit;
  const Index first = min(blockIdx.z * share, depth);
  return {first, min(first + share, depth)};
}

template <bool partial, int count>
__device__ __forceinline__ void deliver(const Operands& operands, const Partials& partials,
                                        Index offset, int channel, const Vector<Sum, count>& sums) {
  if (partial) {
    store(partials.sums + size_t(blockIdx.z) * partials.outputs + offset, sums);
  } else {
    Epilogue<count>(operands, channel).write(offset, sums);
  }
}

// Reads `run` terms of a factor's lines.
template <class Factor, int run, int count>
__device__ __forceinline__ void read_terms(const Factor& factor, const Place (&lines)[count],
                                           Index k, Sum (&values)[run][count]) {
  constexpr int width = Factor::runs_along_depth ? run : 1;
#pragma unroll
  for (int r = 0; r < run; r += width) {
    const Place term = factor.term(k + r);
#pragma unroll
    for (int i = 0; i < count; ++i) {
      Vector<Element, width> read = {};
      if (factor.has(lines[i], term)) {
        read = load<width>(factor.data + Index(lines[i].offset + term.offset));
      }
#pragma unroll
      for (int w = 0; w < width; ++w) values[r + w][i] = read[w];
    }
  }
}

// Adds `terms` to a tile of sums, `run` at a time. Lines past the product's edge repeat its last.
template <int run, int unrolled, int rows, int columns>
__device__ __forceinline__ void add_terms(const Product& product, Index row, Index column,
                                          Range terms, Sum (&sums)[rows][columns]) {
  Place lefts[rows], rights[columns];
#pragma unroll
  for (int i = 0; i < rows; ++i) lefts[i] = product.left.line(min(row + i, product.rows - 1));
#pragma unroll
  for (int j = 0; j < columns; ++j) {
    rights[j] = product.right.line(min(column + j, Product::columns - 1));
  }

  constexpr Index batch = 256;  // summing in batches keeps a long sum's rounding error small
#pragma unroll 1
  for (Index first = terms.first; first < terms.end; first += batch) {
    Sum batch_sums[rows][columns] = {};
    const Index end = min(first + batch, terms.end);
#pragma unroll unrolled
    for (Index k = first; k < end; k += run) {
      Sum left[run][rows], right[run][columns];
      read_terms(product.left, lefts, k, left);
      read_terms(product.right, rights, k, right);
#pragma unroll
      for (int r = 0; r < run; ++r) {
#pragma unroll
        for (int i = 0; i < rows; ++i) {
#pragma unroll
          for (int j = 0; j < columns; ++j) batch_sums[i][j] += left[r][i] * right[r][j];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < rows; ++i) {
#pragma unroll
      for (int j = 0; j < columns; ++j) sums[i][j] += batch_sums[i][j];
    }
  }
}

__device__ __forceinline__ Sum plain_sum(const Product& product, Index row, Index column,
                                         Range terms) {
  Sum sum[1][1] = {};
  add_terms<1, 1>(product, row, column, terms, sum);
  return sum[0][0];
}
