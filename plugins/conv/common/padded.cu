// Copies matrices of channels into rows of whole 16-byte words, and fills the rest with zeros. A
// thread writes one word. The blocks of the first matrix come first.
//
//   VECTOR  the elements in one load
#include <autotune/divide.cuh>
#include <autotune/numeric.cuh>
#include <autotune/overlap.cuh>
#include <autotune/vector.cuh>

using namespace autotune;
using Element = DTYPE;

struct Copy {
  const Element* from;
  Element* to;
  int channels;
  Divisor row_words;
  unsigned words, blocks;
};

extern "C" __global__ void __launch_bounds__(THREADS) conv_pad_channels(Copy first, Copy second) {
  constexpr int word_elements = 16 / sizeof(Element);
  const bool is_first = blockIdx.x < first.blocks;
  const Copy copy = is_first ? first : second;
  const unsigned word = (blockIdx.x - (is_first ? 0 : first.blocks)) * THREADS + threadIdx.x;
  unsigned row = word;
  const int channel = take_coordinate(row, copy.row_words) * word_elements;
  const Element* from = copy.from + size_t(row) * copy.channels + channel;

  await_previous_kernel();
  if (word >= copy.words) return;
  Vector<Element, word_elements> values = {};
#pragma unroll
  for (int i = 0; i < word_elements; i += VECTOR) {
    if (channel + i < copy.channels) store(&values[i], load<VECTOR>(from + i));
  }
  store(copy.to + size_t(word) * word_elements, values);
}
