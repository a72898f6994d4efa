"""The Hadamard product with real signs, two rows at a time.

Sampling takes a load for each value, and that is most of the time. With two rows interleaved, as the parts of complex
values are, one load serves both.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpusketch_kernels.cpu.butterflies import transform
from gpusketch_kernels.cpu.device import Cpu
from gpusketch_kernels.cpu.hadamard_product import RowProduct
from gpusketch_kernels.cpu.launch import WIDTH, CpuPlan, describe_rows, row_of
from gpusketch_kernels.cpu.simd import (
    VECTOR_BYTES,
    advance,
    aligned_start_of,
    clear,
    deinterleave,
    gather_pairs,
    helper,
    kernel,
    lanes_of,
    splat,
    start_of,
    store_before,
)
from gpusketch_kernels.cpu.threads import split_among_threads
from gpusketch_kernels.plan import Run, ceil_div, padded
from gpusketch_kernels.tables import HadamardTables

# Longer rows spend their time in the transform, and a pair of them would only crowd the cache.
MAX_LENGTH = 1 << 13


@helper
def _interleave(first: Any, second: Any, width: int, pairs: Any, length: int, gain: Any) -> None:
    for i in range(width):
        pairs[2 * i], pairs[2 * i + 1] = gain * first[i], gain * second[i]
    clear(advance(pairs, 2 * width), length - 2 * width)


@kernel
def _products(rows: np.ndarray, start: int, stop: int, constants: Any, scratch: np.ndarray) -> None:
    """`rows` describes the inputs (one, if they are shared) and the output. An odd last row is its own partner."""
    _, m, offsets, signs, picks, lift, _, _ = constants
    factors, sources, spectra = len(offsets) - 1, len(rows) - 1, aligned_start_of(scratch)
    pairs, lanes = advance(spectra, offsets[factors]), lanes_of(spectra)
    for row in range(start, stop, 2):
        partner = min(row + 1, stop - 1)
        for factor in range(factors):
            offset, length = offsets[factor], offsets[factor + 1] - offsets[factor]
            if factor < sources:
                first, second = row_of(rows, factor, row, lift), row_of(rows, factor, partner, lift)
                _interleave(first, second, rows[factor, WIDTH], pairs, length, lift[0])
            transform(pairs, advance(spectra, offset), length, advance(start_of(signs), offset), 1.0, True)
        out, partners_out = row_of(rows, sources, row, lift), row_of(rows, sources, partner, lift)
        for at in range(0, m, lanes):
            low = high = splat(lift[2], lift)
            for factor in range(factors):
                place = at * factors + factor * (lanes >> 1)
                low = low * gather_pairs(spectra, start_of(picks), place)
                high = high * gather_pairs(spectra, start_of(picks), place + factors * (lanes >> 1))
            own, partners = deinterleave(low, high)
            store_before(out, at, own, m)
            store_before(partners_out, at, partners, m)


class CpuHadamardPairs(CpuPlan):
    name = "hadamard_product_in_pairs"

    @staticmethod
    def suits(tables: HadamardTables) -> bool:
        is_plain = tables.planes == 1 and tables.direction is None and not tables.constant
        return is_plain and max(tables.lengths) <= min(MAX_LENGTH, tables.m)

    def bind(self, cpu: Cpu, tables: HadamardTables) -> Run:
        lanes = VECTOR_BYTES // self.real.itemsize
        signs = tuple(own.repeat(2, axis=0) for own in tables.signs)
        own = RowProduct(
            replace(tables, signs=signs, picks=padded(tables.picks, ceil_div(tables.m, lanes) * lanes)), 2, self.real
        )

        def run(inputs: Sequence[np.ndarray], out: np.ndarray, _: None) -> None:
            rows = describe_rows([*(inputs[:1] if all(x is inputs[0] for x in inputs) else inputs), out])

            def work(start: int, stop: int) -> None:
                _products(rows, start, stop, own.constants, np.empty(own.scratch_size, self.real))

            split_among_threads(len(out), own.work_per_row / 2, work)

        return run
