// z = scale * prod_k s_k, where s_k = gain * spectra[k], with a thread for each row and frequency.
//
// With SHIFTED, s_k also gets shifts[0][k]. With SERIES it loses a * shifts[1][k], and the product is
// s_1 (w_1 + s_2 (w_2 + ...)), for `terms` = [a, w_1, ..., w_p]. cuFFT scales nothing, so `scale` is 1 / m.
#include "horner.cuh"

template <class Real, bool SHIFTED, bool SERIES, int THREADS>
__global__ void __launch_bounds__(THREADS)
spectrum_product(const Real* spectra, Real* products, int count, int factors, int frequencies, Real scale, Real gain,
                 const Real* shifts, const Real* terms) {
  const int item = blockIdx.x * THREADS + threadIdx.x;
  if (item >= count) return;
  const int row = item / frequencies, frequency = item - row * frequencies;
  const Real* own_terms = terms + (long long)row * (factors + 1);
  const auto spectrum = [=](const Real* table, long long index) { return table + 2 * (index * frequencies + frequency); };

  Real z[2] = {!SERIES};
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
