"""The FFT route to a tensor sketch: our kernels on both sides of cuFFT, on tiles that reuse two buffers.

input --count sketches--> A --cuFFT--> B --spectrum product--> A --cuFFT--> output
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpusketch_kernels.cuda.count_sketch import choose_count_sketches
from gpusketch_kernels.cuda.kernel import CudaKernel, CudaPlan
from gpusketch_kernels.cuda.spectra import Spectra
from gpusketch_kernels.dtypes import accumulator, complex_of
from gpusketch_kernels.gpu import Gpu, Pointer
from gpusketch_kernels.plan import Array, Launch, Layout, Limits, Run, ceil_div, row_tiles
from gpusketch_kernels.tables import HashTables

THREADS = 256
# A tile costs four launches from Python, so it must keep the GPU busy for that long. Beyond that, smaller is
# better: more of it stays in L2.
TILE_BYTES = 60 << 20


def product_kernel(real: np.dtype, shifted: bool, series: bool) -> CudaKernel:
    reals, scalar = Pointer(real), real.type
    parameters = reals, reals, np.int32, np.int32, np.int32, scalar, scalar, reals, reals, reals, np.int32
    return CudaKernel("spectrum_product.cu", "spectrum_product", (real, shifted, series, THREADS), parameters, THREADS)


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
        sketches = choose_count_sketches(tables, layout._replace(target=real, columnar_output=False), limits)
        return cls(sketches, real, tables.m, len(tables.widths), tables.constant != 0, series)

    @property
    def frequencies(self) -> int:
        return self.m // 2 + 1

    @property
    def rows_per_tile(self) -> int:
        return Spectra.batch_within(TILE_BYTES // (4 * self.factors * self.frequencies * self.real.itemsize))

    @property
    def kernels(self) -> list[CudaKernel]:
        return [*self.sketches.kernels, product_kernel(self.real, self.shifted, self.series)]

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
        sketch, multiply, shifts = self.sketches.bind(gpu, tables), gpu.load(self.kernels[-1]), None
        if self.shifted or self.series:
            shifts = gpu.keep(np.fft.rfft(tables.shifts()).astype(complex_of(self.real)).view(self.real))
        constants, step = (self.factors, self.frequencies, 1 / self.m, tables.gain, shifts), self.rows_per_tile

        def run(inputs: Sequence[Array], out: Array, terms: Array | None) -> None:
            work = None
            for tile in row_tiles(out.shape[0], 1, step):
                if work is None or work.n_rows != tile.stop - tile.start:
                    work = None  # frees its buffers for the next
                    work = Spectra(gpu, self.real, self.m, tile.stop - tile.start, self.factors)
                sketch([x[tile] for x in inputs], work.signals, None)
                count, own_terms = work.n_rows * self.frequencies, None if terms is None else terms[tile]
                multiply(ceil_div(count, THREADS), work.forward(), work.products, count, *constants, own_terms, None, 1)
                work.inverse_into(out[tile])

        return run
