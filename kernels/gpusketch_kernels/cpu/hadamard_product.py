"""``z = scale · Π_k (H D_k x_k)[picks_k]`` on the CPU, a row at a time.

    scratch   [ lifted row | spectrum 1 | spectrum 2 | ... ]

Complex values lie in pairs, so that a sample is one load and a product is already in output order.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpusketch_kernels.cpu.butterflies import MIN_LENGTH, transform
from gpusketch_kernels.cpu.device import Cpu
from gpusketch_kernels.cpu.launch import WIDTH, CpuPlan, describe_rows, row_of
from gpusketch_kernels.cpu.simd import (
    VECTOR_BYTES,
    advance,
    aligned_start_of,
    alternate,
    complex_product,
    gather,
    gather_pairs,
    helper,
    inline,
    kernel,
    lanes_of,
    load,
    scalar,
    splat,
    start_of,
    store_before,
)
from gpusketch_kernels.cpu.threads import split_among_threads
from gpusketch_kernels.plan import Run, ceil_div, padded
from gpusketch_kernels.tables import HadamardTables


@helper
def _lift(x: Any, width: int, lifted: Any, length: int, planes: int, lift: Any, direction: Any, along: Any) -> None:
    """``[gain · x, constant] - along · direction``, padded with zeros, with each value once for each plane."""
    gain, constant, shifts = lift[0], lift[1], len(direction) > 0
    if planes == 1:
        for i in range(width):
            lifted[i] = gain * x[i] - along * direction[i] if shifts else gain * x[i]
    else:
        for i in range(width):
            lifted[2 * i] = lifted[2 * i + 1] = gain * x[i] - along * direction[i] if shifts else gain * x[i]
    for i in range(planes * width, length):
        lifted[i] = 0
    if constant != 0:
        for plane in range(planes):
            lifted[planes * width + plane] = constant - along * direction[width] if shifts else constant


@inline
def _finish(z: Any, scale: Any, weights: Any, omitted: Any, out: Any, at: int, m: int) -> None:
    z = z * splat(scale, out)
    for i in range(len(omitted)):
        z = z - splat(weights[i], out) * load(start_of(omitted), i * omitted.shape[1] + at)
    store_before(out, at, z, m)


@helper
def _sample_real(
    spectra: Any, picks: Any, factors: int, weights: Any, first: Any, scale: Any, omitted: Any, out: Any, m: int
) -> None:
    lanes = lanes_of(out)
    for at in range(0, m, lanes):
        z = splat(first, out)
        for factor in range(factors - 1, -1, -1):
            z = (z + splat(weights[factor], out)) * gather(spectra, picks, at * factors + factor * lanes)
        _finish(z, scale, advance(weights, factors), omitted, out, at, m)


@helper
def _sample_complex(
    spectra: Any, picks: Any, factors: int, weights: Any, first: Any, scale: Any, omitted: Any, out: Any, m: int
) -> None:
    lanes = lanes_of(out)
    for at in range(0, m, lanes):
        z = alternate(first, 0, out)
        for factor in range(factors - 1, -1, -1):
            sample = gather_pairs(spectra, picks, (at * factors + factor * lanes) >> 1)
            z = complex_product(z + alternate(weights[factor], 0, out), sample)
        _finish(z, scale, advance(weights, factors), omitted, out, at, m)


@helper
def _write_exact(lifted: Any, planes: int, direction: Any, along: float, across: float, out: Any) -> None:
    if planes == 1:  # a constant stride lets LLVM use vectors
        for i in range(len(direction)):
            out[i] = along * direction[i] + across * lifted[i]
    else:
        for i in range(len(direction)):
            out[i] = along * direction[i] + across * lifted[2 * i]


@kernel
def _hadamard_product(
    rows: np.ndarray,
    start: int,
    stop: int,
    planes: int,
    m: int,
    offsets: np.ndarray,
    signs: np.ndarray,
    picks: np.ndarray,
    lift: np.ndarray,
    direction: np.ndarray,
    omitted: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """`rows` describes the inputs (one, if they are shared), the terms and the output."""
    factors, sources, series = len(offsets) - 1, len(rows) - 2, len(direction) > 0
    spectra = aligned_start_of(scratch)
    lifted = advance(spectra, offsets[factors])
    for row in range(start, stop):
        terms = row_of(rows, sources, row, lift)
        for factor in range(factors):
            offset, length = offsets[factor], offsets[factor + 1] - offsets[factor]
            if factor < sources:
                _lift(
                    row_of(rows, factor, row, lift),
                    rows[factor, WIDTH],
                    lifted,
                    length,
                    planes,
                    lift,
                    direction,
                    terms[0],
                )
            transform(lifted, advance(spectra, offset), length, advance(start_of(signs), offset), 1.0, planes == 2)
        out = row_of(rows, sources + 1, row, lift)
        if rows[sources + 1, WIDTH] > m:
            last = rows[sources, WIDTH] - 1
            _write_exact(lifted, planes, direction, terms[last - 1], terms[last], advance(out, m))
        first = scalar(0 if series else 1, lift)
        if planes == 1:
            _sample_real(spectra, start_of(picks), factors, advance(terms, 1), first, lift[2], omitted, out, m)
        else:
            _sample_complex(spectra, start_of(picks), factors, advance(terms, 1), first, lift[2], omitted, out, m)


class CpuHadamardProduct(CpuPlan):
    name = "hadamard_product"

    def bind(self, cpu: Cpu, tables: HadamardTables) -> Run:
        planes, factors, real = tables.planes, len(tables.signs), self.real
        lengths = [max(length, MIN_LENGTH // planes) for length in tables.lengths]
        starts = np.cumsum([0, *lengths])
        offsets = planes * starts
        signs = np.concatenate([padded(*each).T.ravel() for each in zip(tables.signs, lengths, strict=True)])
        # Picks point into all spectra at once, and lie in the order of their use: a vector of each factor.
        per_vector = VECTOR_BYTES // (real.itemsize * planes)
        picks = padded(tables.picks, ceil_div(tables.picks.shape[1], per_vector) * per_vector) + starts[:-1, None]
        picks = picks.reshape(factors, -1, per_vector).swapaxes(0, 1).ravel().astype(np.uint32)
        lift = np.array([tables.gain, tables.constant, tables.scale], real)
        direction = np.array(() if tables.direction is None else tables.direction, real)
        omitted = padded(tables.omitted, tables.m + VECTOR_BYTES, real)
        constants = planes, tables.m, offsets, signs, picks, lift, direction, omitted
        no_terms = np.broadcast_to(np.zeros(factors + 1, real), (2, factors + 1))
        scratch_size = int(offsets[-1]) + planes * max(lengths) + VECTOR_BYTES
        work_per_row = scratch_size + picks.size

        def run(inputs: Sequence[np.ndarray], out: np.ndarray, terms: np.ndarray | None) -> None:
            sources = inputs[:1] if all(x is inputs[0] for x in inputs) else inputs
            rows = describe_rows([*sources, no_terms if terms is None else terms, out])

            def work(start: int, stop: int) -> None:
                scratch = np.empty(scratch_size, real)
                _hadamard_product(rows, start, stop, *constants, scratch)

            split_among_threads(len(out), work_per_row, work)

        return run
