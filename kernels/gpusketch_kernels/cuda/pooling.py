"""Sums of tensor sketches over positions, and their derivatives, in the frequency domain.

A row holds all positions of one item. Its sum takes one inverse FFT, and its gradient one forward FFT. The caller
passes no more rows than a tile should hold.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpusketch_kernels.cuda.convolution import THREADS, product_kernel
from gpusketch_kernels.cuda.count_sketch import choose_count_sketches
from gpusketch_kernels.cuda.kernel import CudaKernel, CudaPlan
from gpusketch_kernels.cuda.monomials import CudaMonomials
from gpusketch_kernels.cuda.spectra import Spectra
from gpusketch_kernels.dtypes import accumulator
from gpusketch_kernels.gpu import Gpu, Pointer
from gpusketch_kernels.plan import Array, Layout, Limits, Run, by_position, ceil_div
from gpusketch_kernels.tables import CorrelationTables, HashTables

WARP = 32


def _sketches_of_positions(tables: HashTables, layout: Layout, limits: Limits, shared: bool) -> CudaPlan:
    dense = Layout(layout.source, accumulator(layout.source), shared, index_types=(None,) * len(tables.widths))
    return choose_count_sketches(tables, dense, limits)


@dataclass(frozen=True)
class PooledConvolution(CudaPlan):
    sketches: CudaPlan
    real: np.dtype
    frequencies: int

    @classmethod
    def choose(cls, tables: HashTables, layout: Layout, limits: Limits) -> "PooledConvolution":
        return cls(
            _sketches_of_positions(tables, layout, limits, layout.shared), accumulator(layout.source), tables.m // 2 + 1
        )

    @property
    def kernels(self) -> list[CudaKernel]:
        real = self.real
        parameters = Pointer(real), Pointer(real), np.int32, np.int32, np.int32, real.type
        pool = CudaKernel(
            "spectrum_product.cu",
            "pooled_spectrum_product",
            (real, THREADS),
            parameters,
            THREADS,
            2 * THREADS * real.itemsize,
        )
        return [*self.sketches.kernels, pool]

    def blocks(self, n_rows: int) -> list[int]:
        return [*self.sketches.blocks(n_rows), n_rows * ceil_div(self.frequencies, WARP)]

    def bind(self, gpu: Gpu, tables: HashTables) -> Run:
        sketch, pool, factors = self.sketches.bind(gpu, tables), gpu.load(self.kernels[-1]), len(tables.widths)

        def run(inputs: Sequence[Array], out: Array, _: None) -> None:
            rows, items = by_position(inputs, tables.widths), out.shape[0]
            work = Spectra(gpu, self.real, tables.m, len(rows[0]), factors, items)
            sketch(rows, work.signals, None)
            shape = len(rows[0]) // items, factors, self.frequencies
            pool(items * ceil_div(self.frequencies, WARP), work.forward(), work.products, *shape, 1 / tables.m)
            work.inverse_into(out)

        return run


@dataclass(frozen=True)
class CudaCorrelation(CudaPlan):
    sketches: CudaPlan
    gather: CudaMonomials
    frequencies: int

    @classmethod
    def choose(cls, tables: CorrelationTables, layout: Layout, limits: Limits) -> "CudaCorrelation":
        gather = CudaMonomials(accumulator(layout.source), layout.target, tables.gather.m)
        return cls(_sketches_of_positions(tables.mirrored, layout, limits, False), gather, tables.mirrored.m // 2 + 1)

    @property
    def kernels(self) -> list[CudaKernel]:
        return [*self.sketches.kernels, product_kernel(self.gather.source, False, False), *self.gather.kernels]

    def blocks(self, n_rows: int) -> list[int]:
        return [
            *self.sketches.blocks(n_rows),
            ceil_div(n_rows * self.frequencies, THREADS),
            *self.gather.blocks(n_rows),
        ]

    def bind(self, gpu: Gpu, tables: CorrelationTables) -> Run:
        own, real = tables.mirrored, self.gather.source
        sketch, multiply, gather = (
            self.sketches.bind(gpu, own),
            gpu.load(self.kernels[-2]),
            self.gather.bind(gpu, tables.gather),
        )
        constants = len(own.widths), self.frequencies, 1 / own.m, 1, None, None

        def run(inputs: Sequence[Array], out: Array, _: None) -> None:
            (*others, z), items = inputs, out.shape[0]
            rows = by_position(others, own.widths)
            common, work = Spectra(gpu, real, own.m, items, 1), Spectra(gpu, real, own.m, len(rows[0]), len(others))
            gpu.copy(common.signals, z)
            sketch(rows, work.signals, None)
            count, spectra = work.n_rows * self.frequencies, work.forward()
            multiply(
                ceil_div(count, THREADS),
                spectra,
                work.products,
                count,
                *constants,
                common.forward(),
                work.n_rows // items,
            )
            gather([work.inverse()], out.reshape(-1, self.gather.m), None)

        return run
