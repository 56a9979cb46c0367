// Top-k for a small k or a short axis: take out the best element, k times.
//
// Each chunk goes to 2^lane_bits neighbouring threads of a warp, which hold ITEMS keys each in
// registers. Neighbouring groups have neighbouring columns, so with few lanes a middle axis is read
// in whole sectors too. pass.cuh has the layout.
#include "keys.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1) topk_extract(Pass pass, int lane_bits) {
  const int lanes = 1 << lane_bits, lane = threadIdx.x & (lanes - 1);
  const Index item = Index(blockIdx.x) * (THREADS >> lane_bits) + (threadIdx.x >> lane_bits);
  const Chunk<> chunk(pass, min(item, pass.items - 1));
  const int held = (chunk.length - lane + lanes - 1) >> lane_bits;

  pass.await_input();
  // A slot past the end loads an element again, so that no branch stands between two loads.
  Input loaded[ITEMS];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) loaded[i] = *chunk.at(min(i * lanes + lane, chunk.length - 1));
  Key keys[ITEMS];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i)
    keys[i] = min(key_of(Real(loaded[i])), i < held ? ~no_key : no_key);

  // The lanes take the winners in turn, and write them together.
  for (int first = 0; first < pass.k; first += lanes) {
    int won = 0;
#pragma unroll 1
    for (int turn = 0; turn < min(lanes, pass.k - first); ++turn) {
      Key top = keys[0];
      int slot = 0;
#pragma unroll
      for (int i = 1; i < ITEMS; ++i) {
        if (keys[i] > top) top = keys[i], slot = i;
      }
      const Candidate mine = {top, unsigned(slot * lanes + lane)};
      const unsigned winner = warp_reduce(mine, Greater(), lanes).position;
      if (lane == turn) won = winner;
      if (winner != mine.position) slot = -1;
#pragma unroll
      for (int i = 0; i < ITEMS; ++i) keys[i] = i == slot ? no_key : keys[i];
    }
    if (first + lane < pass.k && item < pass.items) chunk.write_rank(first + lane, won);
  }
}
