// z = scale * prod_k s_k, where s_k = gain * spectra[k], with a thread for each row and frequency.
//
// With SHIFTED, s_k also gets shifts[0][k]. With SERIES it loses a * shifts[1][k], and the product is
// s_1 (w_1 + s_2 (w_2 + ...)), for `terms` = [a, w_1, ..., w_p]. cuFFT scales nothing, so `scale` is 1 / m.
// If `common` is given, it holds one more factor, whose spectrum each run of `positions` rows shares.
#include "horner.cuh"

template <class Real, bool SHIFTED, bool SERIES, int THREADS>
__global__ void __launch_bounds__(THREADS)
spectrum_product(const Real* spectra, Real* products, int count, int factors, int frequencies, Real scale, Real gain,
                 const Real* shifts, const Real* terms, const Real* common, int positions) {
  const int item = blockIdx.x * THREADS + threadIdx.x;
  if (item >= count) return;
  const int row = item / frequencies, frequency = item - row * frequencies;
  const Real* own_terms = terms + (long long)row * (factors + 1);
  const auto spectrum = [=](const Real* table, long long index) { return table + 2 * (index * frequencies + frequency); };

  Real z[2] = {!SERIES};
  if (common) read_aligned<2>(z, spectrum(common, row / positions));
#pragma unroll 4
  for (int factor = factors - 1; factor >= 0; --factor) {
    Real sample[2], constant[2] = {}, direction[2] = {};
    read_aligned<2>(sample, spectrum(spectra, (long long)row * factors + factor));
    if (SHIFTED) read_aligned<2>(constant, spectrum(shifts, factor));
    if (SERIES) read_aligned<2>(direction, spectrum(shifts, factors + factor));
#pragma unroll
    for (int i = 0; i < 2; ++i) sample[i] = gain * sample[i] + constant[i] - (SERIES ? own_terms[0] * direction[i] : 0);
    multiply_in<2, SERIES>(z, SERIES ? own_terms[1 + factor] : 0, sample);
  }
  z[0] *= scale, z[1] *= scale;
  write_aligned<2>(products + 2 * (long long)item, z);
}

// The plain product, summed over each run of `positions` rows. A block takes 32 frequencies of one run: a lane
// for each, and every warp its own share of the rows.
template <class Real, int THREADS>
__global__ void __launch_bounds__(THREADS)
pooled_spectrum_product(const Real* spectra, Real* sums, int positions, int factors, int frequencies, Real scale) {
  constexpr int WARPS = THREADS / 32;
  const int blocks_per_item = (frequencies + 31) / 32, frequency = blockIdx.x % blocks_per_item * 32 + threadIdx.x % 32;
  const long long item = blockIdx.x / blocks_per_item;
  Real total[2] = {}, *shares = shared_memory<Real>();
#pragma unroll 4
  for (int position = threadIdx.x / 32; position < positions && frequency < frequencies; position += WARPS) {
    Real z[2] = {scale};
#pragma unroll 2
    for (int factor = 0; factor < factors; ++factor) {
      Real sample[2];
      read_aligned<2>(sample, spectra + 2 * (((item * positions + position) * factors + factor) * frequencies + frequency));
      multiply_in<2, false>(z, Real(0), sample);
    }
    total[0] += z[0], total[1] += z[1];
  }
  write_aligned<2>(shares + 2 * threadIdx.x, total);
  __syncthreads();
  if (threadIdx.x >= 32 || frequency >= frequencies) return;
  for (int warp = 1; warp < WARPS; ++warp) {
    Real share[2];
    read_aligned<2>(share, shares + 2 * (32 * warp + threadIdx.x));
    total[0] += share[0], total[1] += share[1];
  }
  write_aligned<2>(sums + 2 * (item * frequencies + frequency), total);
}
