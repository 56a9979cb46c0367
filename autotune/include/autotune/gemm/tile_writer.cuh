// Runs an epilogue on a consumer thread's accumulators, straight from its registers.
//
// `Output` says where the tile lies in a row-major matrix:
//   Index                    the type of an offset
//   locate_row(row, found)   finds the matrix's row for one of the tile's, or returns false
//   first_column(), columns()
//                            the tile's first column, and how many the matrix has from there on
//   pitch()                  the elements from one row to the next
// The last three must be multiples of the accumulators' `vector`, except for `write_ragged_tile`.
#pragma once

#include <autotune/epilogue/epilogue.cuh>
#include <autotune/gemm/accumulators.cuh>
#include <autotune/gemm/split_k.cuh>

namespace autotune::gemm {

// The place of one vector, for the steps of an epilogue. All lanes of a quad must take each step.
template <class Acc, class Output>
struct TilePlace {
  using Index = typename Output::Index;
  using Values = Vector<float, Acc::vector>;

  const Output& output;
  int row, column;  // as for `Accumulators::at`
  Index matrix_row;
  bool has_row;
  Index row_start;  // the offset of the thread's first vector in the row, which `write` needs

  // Finds the matrix's column for one of the tile's. One past the matrix's end gets the tile's
  // first, and false is returned.
  static __device__ __forceinline__ bool locate_column(const Output& output, int column,
                                                       int& found) {
    const bool exists = column < output.columns();
    found = output.first_column() + (exists ? column : 0);
    return exists;
  }

  __device__ __forceinline__ bool is_inside() const {
    return has_row & column < output.columns() - Acc::vector_column();
  }

  // A row or a vector that does not exist reads one that does.
  template <class Source>
  __device__ __forceinline__ auto load(const Source& tensor) const {
    int found;
    locate_column(output, column + Acc::vector_column(), found);
    const Index offset = (has_row ? matrix_row : 0) * output.pitch() + found;
    return Acc::reordered(autotune::load<Acc::vector>(element_at(tensor, offset)));
  }

  template <class Source, class Visit>
  __device__ __forceinline__ void read(const Source& tensor, const Values&, Visit visit) const {
    visit(convert<float>(load(tensor)));
  }

  template <class Target, class Stored>
  __device__ __forceinline__ void write(const Target& tensor,
                                        const Vector<Stored, Acc::vector>& values) const {
    const auto in_memory = Acc::reordered(values);
    if (is_inside()) store(element_at(tensor, row_start) + column, in_memory);
  }

  template <class Step>
  __device__ __forceinline__ void apply_by_column(const Step& step, Values& values) const {
#pragma unroll
    for (int first = 0; first < Acc::vector; first += Acc::run_length) {
      int found;
      locate_column(output, column + Acc::column_of(first), found);
      Vector<float, Acc::run_length> run;
#pragma unroll
      for (int i = 0; i < Acc::run_length; ++i) run[i] = values[first + i];
      step.template at<Acc::run_length>(found)(run, *this);
#pragma unroll
      for (int i = 0; i < Acc::run_length; ++i) values[first + i] = run[i];
    }
  }
};

// The place of the vector at `Accumulators::at(row, column)`, which is in the tile's `tile_row`.
template <class Acc, class Output>
__device__ __forceinline__ TilePlace<Acc, Output> place_of(const Output& output, int tile_row,
                                                           int row, int column) {
  typename Output::Index matrix_row;
  const bool has_row = output.locate_row(tile_row, matrix_row);
  const auto start = matrix_row * output.pitch() + output.first_column() + Acc::vector_column();
  return {output, row, column, matrix_row, has_row, start};
}

// Writes the vectors that this block owns. Returns the sum of their accumulators, which is not
// finite if any of them is not.
template <class SplitK = NoSplitK, class Acc, class Output, class... Steps>
__device__ __forceinline__ float write_tile(Acc& acc, const Output& output,
                                            const Epilogue<Steps...>& epilogue) {
  float checksum = 0;
#pragma unroll
  for (int row = 0; row < Acc::rows; ++row) {
    typename Output::Index matrix_row;
    const bool has_row = output.locate_row(acc.tile_row(row), matrix_row);
    if (!has_row && !Acc::transposes) continue;
    const typename Output::Index start =
        matrix_row * output.pitch() + output.first_column() + Acc::vector_column();
#pragma unroll
    for (int column = 0; column < Acc::columns; column += Acc::quad_columns) {
      if (!SplitK::template owns<Acc>(row, column)) continue;
#pragma unroll
      for (int i = 0; i < Acc::vector; ++i) checksum += acc.at(row, column, i);
      Vector<float, Acc::vector> values;
#pragma unroll
      for (int i = 0; i < Acc::vector; ++i) values[i] = acc.at(row, column, i);
      epilogue(values, TilePlace<Acc, Output>{output, row, column, matrix_row, has_row, start});
    }
  }
  return checksum;
}

// The same for an output whose rows are not whole vectors. It writes `count` columns at a time.
template <int count, class SplitK = NoSplitK, class Acc, class Output, class... Steps>
__device__ __forceinline__ float write_ragged_tile(Acc& acc, const Output& output,
                                                   const Epilogue<Steps...>& epilogue) {
  using Index = typename Output::Index;
  static_assert(Acc::run_length % count == 0, "the columns must be neighbours in one thread");
  float checksum = 0;
#pragma unroll
  for (int row = 0; row < Acc::rows; ++row) {
    Index matrix_row;
    if (!output.locate_row(acc.tile_row(row), matrix_row)) continue;
    const Index start = matrix_row * output.pitch() + output.first_column();
#pragma unroll
    for (int item = 0; item < Acc::columns / 4; item += count) {
      const int quad = item / Acc::vector * Acc::quad_columns, first = item % Acc::vector;
      const int column = quad + Acc::column_of(first);
      if (column >= output.columns()) break;
      if (!SplitK::template owns<Acc>(row, quad)) continue;
      Vector<float, count> values;
#pragma unroll
      for (int i = 0; i < count; ++i) checksum += values[i] = acc.at(row, quad, first + i);
      epilogue(values, RowPlace<Index>{output.first_column() + column, Index(column), true, start});
    }
  }
  return checksum;
}

// Applies a column step to the accumulators in place, for rows of any length. Its loads overlap
// here, while in `write_ragged_tile` each waits for the store before it.
template <class Acc, class Output, class Step>
__device__ __forceinline__ void apply_to_columns(Acc& acc, const Output& output, const Step& step) {
#pragma unroll
  for (int item = 0; item < Acc::columns / 4; ++item) {
    const int quad = item / Acc::vector * Acc::quad_columns, i = item % Acc::vector;
    int column;
    TilePlace<Acc, Output>::locate_column(output, quad + Acc::column_of(i), column);
    const auto loaded = step.template at<1>(column);
#pragma unroll
    for (int row = 0; row < Acc::rows; ++row) {
      Vector<float, 1> value{acc.at(row, quad, i)};
      loaded(value, RowPlace<int>{column, 0, false});
      acc.at(row, quad, i) = value[0];
    }
  }
}

// Calls `visit(place)` for each of the thread's vectors, to read there.
template <class Acc, class Output, class Visit>
__device__ __forceinline__ void for_each_place(const Acc& acc, const Output& output, Visit visit) {
#pragma unroll
  for (int row = 0; row < Acc::rows; ++row) {
    typename Output::Index matrix_row;
    const bool has_row = output.locate_row(acc.tile_row(row), matrix_row);
#pragma unroll
    for (int column = 0; column < Acc::columns; column += Acc::quad_columns) {
      visit(TilePlace<Acc, Output>{output, row, column, matrix_row, has_row});
    }
  }
}

// A residual can be loaded before the mainloop, where no store or branch separates its loads, so
// that they overlap. If it would be the first step, the accumulators can start from it.
template <class SplitK = NoSplitK, class Acc, class Output, class Source>
__device__ __forceinline__ void start_from(Acc& acc, const Output& output, const Source& residual) {
  for_each_place(acc, output, [&](const auto& place) {
    decltype(place.load(residual)) values = {};
    if (SplitK::index() == 0) values = place.load(residual);
#pragma unroll
    for (int i = 0; i < Acc::vector; ++i) acc.at(place.row, place.column, i) = float(values[i]);
  });
}

// Otherwise spare registers can hold it. This is then the step that adds it.
template <class Acc, class Stored>
struct HeldResidual {
  Vector<Stored, Acc::vector> held[Acc::rows][Acc::columns / Acc::quad_columns];

  template <class Output, class Source>
  __device__ __forceinline__ void load(const Acc& acc, const Output& output,
                                       const Source& residual) {
    for_each_place(acc, output, [&](const auto& place) {
      held[place.row][place.column / Acc::quad_columns] = place.load(residual);
    });
  }

  template <class Values, class Place>
  __device__ __forceinline__ void operator()(Values& values, const Place& place) const {
    add_to(values, convert<float>(held[place.row][place.column / Acc::quad_columns]));
  }
};

}  // namespace autotune::gemm
