// Prints the exact sum of each row of a matrix: `row_sums ROWS COLUMNS`.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "row_sums.cuh"

void check(cudaError_t status, const char* reason = "") {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s. %s\n", cudaGetErrorString(status), reason);
  std::exit(1);
}

int main(int count, char** words) {
  const int rows = count == 3 ? std::atoi(words[1]) : 0, columns = rows ? std::atoi(words[2]) : 0;
  if (rows < 1 || columns < 1) return std::fprintf(stderr, "usage: row_sums ROWS COLUMNS\n"), 2;

  const size_t size = size_t(rows) * columns;
  std::vector<float> host(size);
  for (size_t at = 0; at < size; ++at) host[at] = 1.0f / (at % 997 + 1);
  float *x, *sums;
  cudaStream_t stream;
  check(cudaStreamCreate(&stream));
  check(cudaMalloc(&x, size * sizeof(float)));
  check(cudaMalloc(&sums, rows * sizeof(float)));
  check(cudaMemcpyAsync(x, host.data(), size * sizeof(float), cudaMemcpyDefault, stream));

  const cudaError_t status = tuned::row_sums({x, {rows, columns}}, {sums, rows}, columns, stream);
  check(status, tuned::row_sums_error());

  check(cudaMemcpyAsync(host.data(), sums, rows * sizeof(float), cudaMemcpyDefault, stream));
  check(cudaStreamSynchronize(stream));
  for (int row = 0; row < rows; ++row) std::printf("%a\n", host[row]);
}
