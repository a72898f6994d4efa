"""The FFT route to a tensor sketch on the CPU, from input to output in the cache, with a lane for each row.

    for each factor, last first:   count sketch -> FFT -> into the product
    then:                          FFT of the mirrored product -> output

A real signal of `length` is transformed as half as many complex values, so frequencies k and ``length/2 - k`` are
taken in pairs. If `length` is not m, it holds the whole linear convolution, which is then wrapped around.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpusketch_kernels.cpu import fft
from gpusketch_kernels.cpu.count_sketch import scatter_row
from gpusketch_kernels.cpu.device import aligned_empty
from gpusketch_kernels.cpu.fft import load_complex, minus_and_plus_i, root, store_complex, sum_and_difference, times
from gpusketch_kernels.cpu.launch import ADDRESS, INDEX_BYTES, STEP, WIDTH, row_of
from gpusketch_kernels.cpu.simd import (
    VECTOR_BYTES,
    address_in,
    advance,
    clear,
    helper,
    inline,
    kernel,
    lanes_of,
    load,
    pointer_to,
    scalar,
    splat,
    start_of,
    store,
    store_before,
    transpose,
)
from gpusketch_kernels.dtypes import complex_of
from gpusketch_kernels.tables import HashTables

Convolve = Callable[[np.ndarray, np.ndarray], None]
"""``convolve(rows, queued)`` writes the output of the queued rows. `rows` describes inputs, output and terms."""


@helper
def _point_at(addresses: Any, rows: Any, matrix: int, queued: Any, lanes: int) -> None:
    """Lanes without a row of their own redo the last one."""
    for lane in range(lanes):
        addresses[lane] = rows[matrix, ADDRESS] + queued[min(lane, len(queued) - 1)] * rows[matrix, STEP]


@helper
def _column(addresses: Any, column: int, spare: Any) -> Any:
    for lane in range(lanes_of(spare)):
        spare[lane] = pointer_to(addresses[lane], spare)[column]
    return load(spare, 0)


@helper
def _add_dense(addresses: Any, width: int, buckets: Any, signs: Any, signal: Any, spare: Any) -> None:
    lanes = lanes_of(signal)
    for first in range(0, width, lanes):
        is_whole = first + lanes <= width
        if is_whole:
            transpose(addresses, first, spare, False)
        for column in range(first, min(first + lanes, width)):
            x = load(spare, (column - first) * lanes) if is_whole else _column(addresses, column, spare)
            at = buckets[column] * lanes
            store(signal, at, load(signal, at) + splat(signs[column], signal) * x)


@helper
def _deliver(signal: Any, length: int, rows: Any, matrix: int, queued: Any, stage: Any, addresses: Any) -> None:
    """Through `stage`, because memory takes one row after another twice as fast as all of them at once."""
    lanes, m = lanes_of(signal), rows[matrix, WIDTH]
    for at in range((length - 1) * lanes, (m - 1) * lanes, -lanes):
        store(signal, at - m * lanes, load(signal, at - m * lanes) + load(signal, at))
    pitch = ((m + lanes - 1) // lanes | 1) * lanes  # an odd number of cache lines
    for lane in range(lanes):
        addresses[lane] = address_in(advance(stage, lane * pitch))
    for first in range(0, m, lanes):
        transpose(addresses, first, advance(signal, first * lanes), True)
    for lane in range(len(queued)):
        out, result = row_of(rows, matrix, queued[lane], signal), advance(stage, lane * pitch)
        for at in range(0, m, lanes):
            store_before(out, at, load(result, at), m)


@inline
def _conjugate(z: Any, like: Any) -> tuple[Any, Any]:
    return z[0], splat(0, like) - z[1]


@inline
def _multiplied(product: Any, index: int, weight: Any, sample: Any, gain: Any, is_first: bool) -> tuple[Any, Any]:
    zero = splat(0, product)
    z = (zero, zero) if is_first else load_complex(product, index)
    return times((z[0] + weight, z[1]), (gain * sample[0], gain * sample[1]))


@helper
def _multiply_in(
    signal: Any, product: Any, places: Any, roots: Any, gain: Any, weight: Any, is_first: bool, is_last: bool
) -> None:
    """``product = (product + weight) · spectrum``. Of each pair, the higher frequency is kept conjugated.

    The last product replaces the spectrum, mirrored, so that a forward transform inverts it.
    """
    half = len(places) - 1
    for k in range(half // 2 + 1):
        here, there, turn = places[k], places[half - k], root(roots, k)
        even, odd = sum_and_difference(load_complex(signal, here), _conjugate(load_complex(signal, there), signal))
        low, high = minus_and_plus_i(even, times(odd, turn))
        low = _multiplied(product, 2 * k, weight, low, gain, is_first)
        high = _multiplied(product, 2 * k + 1, weight, high, gain, is_first)
        if is_last:
            even, odd = sum_and_difference(low, high)
            high, low = minus_and_plus_i(even, times(odd, _conjugate(turn, signal)))
            store_complex(signal, here, _conjugate(high, signal))
            store_complex(signal, there, low)
        else:
            store_complex(product, 2 * k, low)
            store_complex(product, 2 * k + 1, high)


@kernel
def _convolve(
    rows: np.ndarray,
    queued: np.ndarray,
    offsets: np.ndarray,
    buckets: np.ndarray,
    signs: np.ndarray,
    lift: np.ndarray,
    directions: np.ndarray,
    schedule: np.ndarray,
    places: np.ndarray,
    roots: np.ndarray,
    scratch: np.ndarray,
    addresses: np.ndarray,
) -> None:
    factors, half, series = len(offsets) - 1, len(places) - 1, len(directions) > 0
    signal, lanes, m = start_of(scratch), lanes_of(start_of(scratch)), rows[factors, WIDTH]
    spare = advance(signal, 2 * half * lanes)
    product, rows_at, terms_at = advance(spare, lanes * lanes), start_of(addresses), advance(start_of(addresses), lanes)
    _point_at(terms_at, rows, factors + 1, queued, lanes)
    for factor in range(factors - 1, -1, -1):
        own_buckets, own_signs = advance(start_of(buckets), offsets[factor]), advance(start_of(signs), offsets[factor])
        clear(signal, 2 * half * lanes)
        if rows[factor, INDEX_BYTES]:
            for lane in range(len(queued)):
                scatter_row(rows, factor, queued[lane], own_buckets, own_signs, advance(signal, lane), lanes)
        else:
            _point_at(rows_at, rows, factor, queued, lanes)
            _add_dense(rows_at, rows[factor, WIDTH], own_buckets, own_signs, signal, spare)
        gain, weight = splat(lift[0] / 2, lift), splat(factor == factors - 1, lift)
        if series or lift[1] != 0:
            along, weight = (
                (_column(terms_at, 0, spare), _column(terms_at, 1 + factor, spare)) if series else (weight, weight)
            )
            for n in range(m):
                lifted = splat(lift[0], lift) * load(signal, n * lanes)
                store(signal, n * lanes, lifted - along * splat(directions[factor, n], lift) if series else lifted)
            if lift[1] != 0:
                at, sign = own_buckets[rows[factor, WIDTH]] * lanes, scalar(own_signs[rows[factor, WIDTH]], lift)
                store(signal, at, load(signal, at) + splat(sign * lift[1], lift))
            gain = splat(0.5, lift)
        fft.transform(signal, half, schedule, start_of(roots), False)
        gain = gain * splat(1 if factor else 0.5 / half, lift)
        _multiply_in(signal, product, places, start_of(roots), gain, weight, factor == factors - 1, factor == 0)
    fft.transform(signal, half, schedule, start_of(roots), True)
    _deliver(signal, 2 * half, rows, factors, queued, product, rows_at)


class LaneConvolution:
    def __init__(self, tables: HashTables, real: np.dtype, length: int) -> None:
        self.real, self.length = real, length
        self.capacity = VECTOR_BYTES // real.itemsize
        places = fft.positions(length // 2)
        self._constants = (
            *tables.concatenated,
            np.array([tables.gain, tables.constant], real),
            np.empty((0, 0), real) if tables.direction is None else tables.shifts()[1].astype(real),
            fft.passes(length // 2),
            np.append(places, 0),
            np.exp(-2j * np.pi * np.arange(length) / length).astype(complex_of(real)).view(real),
        )

    def for_one_thread(self, n_rows: int) -> Convolve:
        scratch = aligned_empty((2 * self.length + 3 * self.capacity, self.capacity), self.real)
        addresses = np.empty(2 * self.capacity, np.int64)
        return lambda rows, queued: _convolve(rows, queued, *self._constants, scratch, addresses)
