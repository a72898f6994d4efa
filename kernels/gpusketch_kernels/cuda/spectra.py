"""The two buffers that a tile goes back and forth between, and cuFFT's steps between them."""

import numpy as np

from gpusketch_kernels.dtypes import complex_of
from gpusketch_kernels.gpu import VECTOR_BYTES, Gpu
from gpusketch_kernels.plan import Array, ceil_div, floor_power_of_two


def _granule(n_rows: int) -> int:
    return max(1, floor_power_of_two(n_rows) // 4)


class Spectra:
    """Fill `signals`, call `forward`, fill `products` from its result, call `inverse`.

    Batches are padded to one of four sizes in each octave, so that a few plans serve any number of rows. Padding
    is zeroed: cuFFT may transform two real rows as one complex row.
    """

    def __init__(
        self, gpu: Gpu, real: np.dtype, m: int, n_rows: int, factors: int, n_products: int | None = None
    ) -> None:
        self.gpu, self.n_rows, self.n_products = gpu, n_rows, n_products or n_rows
        batch, products = (ceil_div(n, _granule(n)) * _granule(n) for n in (n_rows, self.n_products))
        frequencies, complex_type = m // 2 + 1, complex_of(real)
        self.products, self._other = (gpu.empty((batch * factors * 2 * frequencies,), real) for _ in range(2))
        self._signals = self.products[: batch * factors * m].reshape(batch, factors * m)
        self.signals = self._signals[:n_rows]
        self._forward = self._signals.reshape(-1, m), self._other.view(complex_type).reshape(-1, frequencies)
        self._products = self.products.view(complex_type)[: products * frequencies].reshape(products, frequencies)
        self._results = self._other[: products * m].reshape(products, m)

    @staticmethod
    def batch_within(n_rows: int) -> int:
        """The most rows, up to `n_rows`, that need no padding."""
        return max(1, n_rows - n_rows % _granule(n_rows))

    def forward(self) -> Array:
        """(rows, factors, frequencies) pairs of reals, flat."""
        if self.n_rows < len(self._signals):
            self._signals[self.n_rows :].fill(0)
        self.gpu.fft(*self._forward)
        if self.n_products < len(self._products):
            self._products[self.n_products :].fill(0)
        return self._other

    def inverse(self) -> Array:
        self.gpu.fft(self._products, self._results)
        return self._results[: self.n_products]

    def inverse_into(self, out: Array) -> None:
        is_direct = out.shape == self._results.shape and out.dtype == self._results.dtype and out.flags.c_contiguous
        if is_direct and self.gpu.address(out) % VECTOR_BYTES == 0:
            self.gpu.fft(self._products, out)
        else:
            self.gpu.copy(out, self.inverse())
