// Copies a matrix whose columns are contiguous to one whose rows are, a square at a time through shared memory:
//
//     reading   a warp runs down a column          writing   a warp runs along a row
//
// So both sides move whole sectors. The square's rows are SIDE + 1 apart, which puts each column in all banks.
#include "matrix.cuh"

template <class T, int SIDE, int THREADS>
__global__ void __launch_bounds__(THREADS)
transpose(const Matrices<T> inputs, const Matrices<T> outputs, long long n_rows) {
  Accumulator<T>* square = shared_memory<Accumulator<T>>();
  const long long columns = inputs.of[0].columns, across = (columns + SIDE - 1) / SIDE;
  const long long top = blockIdx.x / across * SIDE, left = blockIdx.x % across * SIDE;
  const int along = threadIdx.x % SIDE;
#pragma unroll
  for (int i = 0; i < SIDE; i += THREADS / SIDE) {
    const int column = i + threadIdx.x / SIDE;
    if (top + along < n_rows && left + column < columns)
      square[along * (SIDE + 1) + column] = widen(inputs.of[0].at(top + along, left + column));
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < SIDE; i += THREADS / SIDE) {
    const int row = i + threadIdx.x / SIDE;
    if (top + row < n_rows && left + along < columns)
      assign(outputs.of[0].at(top + row, left + along), square[row * (SIDE + 1) + along]);
  }
}
