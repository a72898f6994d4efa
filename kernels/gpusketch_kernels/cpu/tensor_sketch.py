"""``z = C_1 x_1 ⊛ … ⊛ C_p x_p`` on the CPU. Each row takes the cheaper of two routes to the same result:

    few non-zeros    z[(h_1[i] + h_2[j] + …) mod m] += s_1[i] x_1[i] · s_2[j] x_2[j] · …
    otherwise        its count sketches join a queue; a full queue goes through rfft, product and irfft

A thread's queue and spectra stay in its cache, so memory sees only the input and the output.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.fft

from gpusketch_kernels.costs import convolution_cost, most_expanded_terms
from gpusketch_kernels.cpu.count_sketch import sketch_row
from gpusketch_kernels.cpu.device import Cpu
from gpusketch_kernels.cpu.launch import (
    INDEX_BYTES,
    INDICES,
    WIDTH,
    CpuPlan,
    column_of,
    describe_rows,
    entries_of,
    row_of,
)
from gpusketch_kernels.cpu.simd import (
    advance,
    alternate,
    clear,
    complex_product,
    helper,
    kernel,
    lanes_of,
    load,
    load_before,
    scalar,
    splat,
    start_of,
    store_before,
)
from gpusketch_kernels.cpu.threads import split_among_threads
from gpusketch_kernels.dtypes import complex_of
from gpusketch_kernels.plan import Array, Run
from gpusketch_kernels.tables import HashTables

QUEUE_BYTES = 512 << 10
# SciPy's FFT is three times as fast on rows that it can take four at a time.
FFT_BATCH = 4


@helper
def _count_nonzeros(rows: Any, matrix: int, row: int, like: Any) -> int:
    first, end = entries_of(rows, matrix, row)
    x, count = advance(row_of(rows, matrix, row, like), first), 0
    for i in range(end - first):
        count += x[i] != 0
    return count


@helper
def _list_nonzeros(
    rows: Any, matrix: int, row: int, buckets: Any, signs: Any, lift: Any, values: Any, places: Any
) -> int:
    """The signed value and the bucket of each non-zero of ``[gain · x, constant]``. Returns their number."""
    x, indices, size = row_of(rows, matrix, row, lift), rows[matrix, INDICES], rows[matrix, INDEX_BYTES]
    first, end = entries_of(rows, matrix, row)
    count, gain, width = 0, lift[0], rows[matrix, WIDTH]
    for entry in range(first, end):
        column = column_of(indices, size, entry)
        values[count], places[count] = gain * scalar(signs[column], lift) * x[entry], buckets[column]
        count += x[entry] != 0
    if lift[1] != 0:
        values[count], places[count] = scalar(signs[width], lift) * lift[1], buckets[width]
        count += 1
    return count


@helper
def _expand(values: Any, places: Any, starts: Any, factors: int, out: Any, m: int) -> None:
    """Adds every product of one listed non-zero from each factor. Factor k's lie from starts[k] on."""
    chosen = advance(starts, factors + 1)  # an odometer over all factors but the last
    for factor in range(factors):
        chosen[factor] = starts[factor]
    turning = 0
    while turning >= 0:
        value, place = scalar(1, out), 0
        for factor in range(factors - 1):
            value *= values[chosen[factor]]
            place += places[chosen[factor]]
            place -= m if place >= m else 0
        for last in range(starts[factors - 1], starts[factors]):
            bucket = np.uint32(place + places[last])
            out[min(bucket, np.uint32(bucket - np.uint32(m)))] += value * values[last]
        turning = factors - 2
        while turning >= 0:
            chosen[turning] += 1
            if chosen[turning] < starts[turning + 1]:
                break
            chosen[turning] = starts[turning]
            turning -= 1


@kernel
def _expand_or_queue(
    rows: np.ndarray,
    start: int,
    stop: int,
    offsets: np.ndarray,
    buckets: np.ndarray,
    signs: np.ndarray,
    lift: np.ndarray,
    most_terms: float,
    values: np.ndarray,
    places: np.ndarray,
    starts: np.ndarray,
    queue: np.ndarray,
    queued_rows: np.ndarray,
) -> tuple[int, int]:
    """Goes on until `stop` or a full queue. Returns the next row and the number of rows queued."""
    capacity, factors, m = queue.shape
    queued = 0
    while start < stop and queued < capacity:
        terms = 1.0
        for factor in range(factors):
            if terms <= most_terms:
                # An empty factor counts as one, so that the lists of the others are bounded too.
                terms *= max(1, _count_nonzeros(rows, factor, start, lift) + (lift[1] != 0))
        is_empty, starts[0] = False, 0
        for factor in range(factors):
            table = advance(start_of(buckets), offsets[factor]), advance(start_of(signs), offsets[factor])
            if terms <= most_terms:
                lists = advance(start_of(values), starts[factor]), advance(start_of(places), starts[factor])
                count = _list_nonzeros(rows, factor, start, table[0], table[1], lift, lists[0], lists[1])
                starts[factor + 1] = starts[factor] + count
                is_empty |= count == 0
            else:
                sketch_row(rows, factor, start, table[0], table[1], start_of(queue[queued, factor]), m)
        if terms <= most_terms:
            out = row_of(rows, factors, start, lift)
            clear(out, m)
            if not is_empty:
                _expand(start_of(values), start_of(places), start_of(starts), factors, out, m)
        else:
            queued_rows[queued] = start
            queued += 1
        start += 1
    return start, queued


@kernel
def _multiply_spectra(
    spectra: np.ndarray,
    rows: np.ndarray,
    queued_rows: np.ndarray,
    lift: np.ndarray,
    shifts: np.ndarray,
    series: bool,
) -> None:
    """Leaves each row's product, over m, in its first spectrum. Complex values are pairs of reals."""
    queued, factors, length = spectra.shape
    gain, scale = splat(lift[0], lift), splat(lift[2], lift)
    for slot in range(queued):
        terms = row_of(rows, factors + 1, queued_rows[slot], lift)
        own, shift = start_of(spectra[slot]), start_of(shifts)
        for at in range(0, length, lanes_of(own)):
            z = alternate(0 if series else 1, 0, lift)
            for factor in range(factors - 1, -1, -1):
                sample = gain * load_before(advance(own, factor * length), at, length)
                if len(shifts):
                    sample = sample + load(shift, factor * length + at)
                if series:
                    sample = sample - splat(terms[0], lift) * load(shift, (factors + factor) * length + at)
                    z = z + alternate(terms[1 + factor], 0, lift)
                z = complex_product(z, sample)
            store_before(own, at, z * scale, length)


@kernel
def _deliver(results: np.ndarray, rows: np.ndarray, matrix: int, queued_rows: np.ndarray) -> None:
    for slot in range(len(results)):
        out, result = row_of(rows, matrix, queued_rows[slot], results), start_of(results[slot])
        for i in range(results.shape[1]):
            out[i] = result[i]


class CpuTensorSketch(CpuPlan):
    name = "tensor_sketch_by_expansion_or_fft"

    def bind(self, cpu: Cpu, tables: HashTables) -> Run:
        real, m, factors, series = self.real, tables.m, len(tables.buckets), tables.direction is not None
        offsets = np.cumsum([0, *map(len, tables.buckets)])
        lift = np.array([tables.gain, tables.constant, 1 / m], real)
        # The series subtracts a dense vector from each row, which leaves no zeros to skip.
        most_terms = 0.0 if series else most_expanded_terms(m, factors)
        constants = offsets, np.concatenate(tables.buckets), np.concatenate(tables.signs), lift, most_terms
        shifts = np.empty(0, real)
        if series or tables.constant:  # with room for the last vector to overhang
            shifts = np.concatenate(
                [tables.shift_spectra().astype(complex_of(real)).view(real).ravel(), np.zeros(16, real)]
            )
        capacity = max(1, QUEUE_BYTES // (factors * m * real.itemsize * FFT_BATCH)) * FFT_BATCH
        capacity = min(capacity, max(1, cpu.workspace_bytes // (4 * factors * m * real.itemsize)))
        listed = int(most_terms) + factors + 1

        def run(inputs: Sequence[Array], out: np.ndarray, terms: np.ndarray | None) -> None:
            rows = describe_rows([*inputs, out, out if terms is None else terms])

            def work(start: int, stop: int) -> None:
                lists = (
                    np.empty(listed, real),
                    np.empty(listed, np.int32),
                    np.empty(2 * factors + 1, np.int64),
                )
                queue = np.empty((min(capacity, stop - start), factors, m), real)
                queued_rows = np.empty(len(queue), np.int64)
                while start < stop:
                    start, queued = _expand_or_queue(rows, start, stop, *constants, *lists, queue, queued_rows)
                    if queued:
                        spectra = scipy.fft.rfft(queue[:queued], workers=1)
                        _multiply_spectra(spectra.view(real), rows, queued_rows, lift, shifts, series)
                        results = scipy.fft.irfft(spectra[:, 0], m, norm="forward", workers=1)
                        _deliver(results, rows, factors, queued_rows)

            split_among_threads(len(out), convolution_cost(m, factors) / 2, work)

        return run
