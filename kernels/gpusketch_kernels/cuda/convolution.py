"""The FFT route to a tensor sketch: our kernels on both sides of cuFFT, on tiles that reuse two buffers.

input --count sketches--> A --cuFFT--> B --spectrum product--> A --cuFFT--> output
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpusketch_kernels.cuda.count_sketch import choose_count_sketches
from gpusketch_kernels.cuda.kernel import CudaKernel, CudaPlan
from gpusketch_kernels.dtypes import accumulator, complex_of
from gpusketch_kernels.gpu import VECTOR_BYTES, Gpu, Pointer
from gpusketch_kernels.plan import Array, Launch, Layout, Limits, Run, ceil_div, ceil_power_of_two
from gpusketch_kernels.tables import HashTables

THREADS = 256
# A tile costs four launches from Python, so it must keep the GPU busy for that long. Beyond that, smaller is
# better: more of it stays in L2.
TILE_BYTES = 60 << 20


@dataclass(frozen=True)
class Convolution(CudaPlan):
    sketches: CudaPlan
    real: np.dtype
    m: int
    factors: int
    shifted: bool
    series: bool

    @classmethod
    def choose(cls, tables: HashTables, layout: Layout, limits: Limits) -> "Convolution":
        real, series = accumulator(layout.source), tables.direction is not None
        sketches = choose_count_sketches(tables, layout._replace(target=real), limits)
        return cls(sketches, real, tables.m, len(tables.widths), tables.constant != 0, series)

    @property
    def frequencies(self) -> int:
        return self.m // 2 + 1

    @property
    def rows_per_tile(self) -> int:
        """A multiple of four where possible, which keeps every tile of the output aligned."""
        rows = TILE_BYTES // (4 * self.factors * self.frequencies * self.real.itemsize)
        return rows - rows % 4 or max(rows, 1)

    @property
    def kernels(self) -> list[CudaKernel]:
        reals, scalar = Pointer(self.real), self.real.type
        product = CudaKernel(
            "spectrum_product.cu",
            "spectrum_product",
            (self.real, self.shifted, self.series, THREADS),
            (reals, reals, np.int32, np.int32, np.int32, scalar, scalar, reals, reals),
            THREADS,
        )
        return [*self.sketches.kernels, product]

    @property
    def variant(self) -> str:
        return f"{super().variant} + cuFFT"

    def blocks(self, n_rows: int) -> list[int]:
        return [*self.sketches.blocks(n_rows), ceil_div(n_rows * self.frequencies, THREADS)]

    def launches(self, n_rows: int) -> list[Launch]:
        rows = min(n_rows, self.rows_per_tile)
        *sketches, product = super().launches(rows)
        forward = Launch(f"cuFFT: {rows * self.factors:,} real rows of {self.m:,}")
        inverse = Launch(f"cuFFT: {rows:,} inverses; {ceil_div(n_rows, rows):,} tile(s) like this one")
        return [*sketches, forward, product, inverse]

    def bind(self, gpu: Gpu, tables: HashTables) -> Run:
        sketch, multiply = self.sketches.bind(gpu, tables), gpu.load(self.kernels[-1])
        real, m, factors, frequencies, step = (
            self.real,
            self.m,
            self.factors,
            self.frequencies,
            self.rows_per_tile,
        )
        complex_type, shifts = complex_of(real), None
        if self.shifted or self.series:
            shifts = gpu.keep(np.fft.rfft(tables.shifts()).astype(complex_type).view(real))
        constants = factors, frequencies, 1 / m, tables.gain, shifts

        def run_tiles(
            inputs: Sequence[Array], out: Array, terms: Array | None, first: int, end: int, batch: int
        ) -> None:
            a, b = (gpu.empty((batch * factors * 2 * frequencies,), real) for _ in range(2))
            sketches = a[: batch * factors * m].reshape(batch, factors * m)
            signals, spectra = (
                sketches.reshape(batch * factors, m),
                b.view(complex_type).reshape(-1, frequencies),
            )
            products = a.view(complex_type)[: batch * frequencies].reshape(batch, frequencies)
            for start in range(first, end, batch):
                rows = min(batch, end - start)
                tile = slice(start, start + rows)
                if rows < batch:
                    a.fill(0)
                sketch([x[tile] for x in inputs], sketches if rows == batch else sketches[:rows], None)
                gpu.fft(signals, spectra)
                if rows < batch:
                    products[rows:].fill(0)
                count = rows * frequencies
                multiply(ceil_div(count, THREADS), b, a, count, *constants, None if terms is None else terms[tile])
                target = out[tile]
                if (
                    rows == batch
                    and target.dtype == real
                    and target.flags.c_contiguous
                    and gpu.address(target) % VECTOR_BYTES == 0
                ):
                    gpu.fft(products, target)
                else:
                    results = b[: batch * m].reshape(batch, m)
                    gpu.fft(products, results)
                    gpu.copy(target, results[:rows])

        def run(inputs: Sequence[Array], out: Array, terms: Array | None) -> None:
            n_rows = out.shape[0]
            whole = n_rows - n_rows % step
            if whole:
                run_tiles(inputs, out, terms, 0, whole, step)
            if whole < n_rows:  # padded, so that a few plans serve any number of rows
                run_tiles(inputs, out, terms, whole, n_rows, min(step, ceil_power_of_two(n_rows - whole)))

        return run
