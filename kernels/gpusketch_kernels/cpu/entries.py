"""Element-wise sampling on the CPU. cuda/entries.cu has the same two kernels, and says what they compute."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpusketch_kernels.cpu.device import Cpu
from gpusketch_kernels.cpu.lanes import STAGE_SIZE, collect, deliver, list_rows, split_into_groups
from gpusketch_kernels.cpu.launch import (
    INDEX_BYTES,
    INDICES,
    WIDTH,
    CpuPlan,
    column_of,
    describe_rows,
    entries_of,
    entries_per_row,
    row_of,
)
from gpusketch_kernels.cpu.simd import (
    advance,
    aligned_start_of,
    helper,
    inline,
    kernel,
    lane_maximum,
    lane_sum,
    lanes_of,
    load,
    load_before,
    magnitude,
    pointer_to,
    scalar,
    splat,
    start_of,
    store,
    where_below,
)
from gpusketch_kernels.cpu.threads import split_among_threads
from gpusketch_kernels.plan import Array, Run
from gpusketch_kernels.sparse import Sampler
from gpusketch_kernels.tables import EntryWeights

# Entries are taken this many at a time, in loops that LLVM turns into vectors.
CHUNK = 1024
# Terms in a lane's float32 sum, before it joins the total.
LONGEST_SUM = 64
U32 = np.uint32
_WORDS = np.empty(0, np.uint64)


@inline
def _parts_of_weight(value: Any, rule: Any) -> tuple[Any, Any]:
    size = abs(value) * rule[0]
    root = size * rule[2]
    return size * rule[1], root * root


@inline
def _with_entries(sums: Any, x: Any, rule: Any) -> tuple[Any, Any, Any, Any, Any]:
    zero, one, size = splat(0, rule), splat(1, rule), magnitude(x)
    scaled, cap = size * splat(rule[0], rule), splat(rule[3], rule)
    a, root = scaled * splat(rule[1], rule), scaled * splat(rule[2], rule)
    weight = a + root * root
    return (
        sums[0] + where_below(weight, cap, a, zero),
        sums[1] + where_below(weight, cap, root * root, zero),
        sums[2] + where_below(weight, cap, zero, one),
        sums[3] + where_below(zero, size, one, zero),
        where_below(sums[4], size, size, sums[4]),
    )


@kernel
def _sums_along_rows(rows: np.ndarray, start: int, stop: int, rule: np.ndarray) -> None:
    zero, lanes = splat(0, rule), lanes_of(start_of(rule))
    for row in range(start, stop):
        first, end = entries_of(rows, 0, row)
        x, out, linear, quadratic, capped, present, largest = (
            row_of(rows, 0, row, rule),
            row_of(rows, 1, row, rule),
            0.0,
            0.0,
            0.0,
            0.0,
            zero,
        )
        for left in range(first, end, LONGEST_SUM * lanes):
            sums = zero, zero, zero, zero, largest
            for at in range(left, min(left + LONGEST_SUM * lanes, end), lanes):
                sums = _with_entries(sums, load_before(x, at, end), rule)
            linear, quadratic, largest = linear + lane_sum(sums[0]), quadratic + lane_sum(sums[1]), sums[4]
            capped, present = capped + lane_sum(sums[2]), present + lane_sum(sums[3])
        out[0], out[1], out[2], out[3], out[4] = linear, quadratic, capped, present, lane_maximum(largest)


@kernel
def _sums_in_lanes(
    rows: np.ndarray, start: int, stop: int, rule: np.ndarray, scratch: np.ndarray, numbers: np.ndarray
) -> None:
    stage, zero, lanes = aligned_start_of(scratch), splat(0, rule), len(numbers)
    vectors = advance(stage, STAGE_SIZE)
    for first_row in range(start, stop, lanes):
        group, totals = numbers[: list_rows(numbers, first_row, stop)], (zero, zero, zero, zero, zero)
        for left in range(0, rows[0, WIDTH], LONGEST_SUM):
            count, sums = min(LONGEST_SUM, rows[0, WIDTH] - left), (zero, zero, zero, zero, totals[4])
            collect(rows, 0, group, left, count, vectors, stage)
            for column in range(count):
                sums = _with_entries(sums, load(vectors, column * lanes), rule)
            totals = totals[0] + sums[0], totals[1] + sums[1], totals[2] + sums[2], totals[3] + sums[3], sums[4]
        for i in range(5):
            store(vectors, i * lanes, totals[i])
        deliver(vectors, rows, 1, group, 0, 5, stage)


@inline
def _mixed(x: Any) -> Any:
    x = U32(U32(x ^ (x >> U32(16))) * U32(0x7FEB352D))
    x = U32(U32(x ^ (x >> U32(15))) * U32(0x846CA68B))
    return U32(x ^ (x >> U32(16)))


@inline
def _hash_of(row: Any, column: Any, keys: Any) -> Any:
    x = U32(column * U32(0x9E3779B1) + _mixed(U32(row ^ keys[0])))
    x = U32(U32(x ^ (x >> U32(16))) * U32(0x7FEB352D))
    return U32(U32(x ^ (x >> U32(15)) ^ _mixed(U32(row + keys[1]))) * U32(0x846CA68B))


@helper
def _choose(x: Any, columns: Any, count: int, row: Any, rule: Any, keys: Any, symmetric: bool, chosen: Any) -> int:
    total = U32(0)
    for i in range(count):
        column = columns[i]
        hashed = _hash_of(min(row, column), max(row, column), keys) if symmetric else _hash_of(row, column, keys)
        a, b = _parts_of_weight(x[i], rule)
        keeps = scalar(U32(hashed | U32(1)), x) <= (a + b) * scalar(2.0**32, x)
        chosen[i], total = keeps, U32(total + keeps)
    return int(total)


@kernel
def _sample(
    rows: np.ndarray,
    start: int,
    stop: int,
    first_row: int,
    rule: np.ndarray,
    keys: Any,
    symmetric: bool,
    ends: np.ndarray,
    values: np.ndarray,
    kept_columns: np.ndarray,
    columns: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Without room for `values`, it leaves each row's count in `ends`."""
    indices, size, weighting = rows[0, INDICES], rows[0, INDEX_BYTES], (rule[0], rule[1], rule[2])
    eight_chosen = pointer_to(chosen.ctypes.data, _WORDS)
    for row in range(start, stop):
        first, end = entries_of(rows, 0, row)
        written = ends[row - 1] if len(values) and row else 0
        for at in range(first, end, CHUNK):
            x, count = advance(row_of(rows, 0, row, rule), at), min(CHUNK, end - at)
            for i in range(count):
                columns[i] = column_of(indices, size, at + i)
            kept = _choose(
                x, start_of(columns), count, U32(first_row + row), weighting, keys, symmetric, start_of(chosen)
            )
            if len(values):
                slot = written
                for word in range((count + 7) // 8):
                    flags = eight_chosen[word]
                    while flags and slot < written + kept:
                        i = 8 * word + int(np.int64(trailing_zeros(flags))) // 8
                        a, b = _parts_of_weight(x[i], weighting)
                        values[slot], kept_columns[slot] = x[i] / min(a + b, scalar(1, x)), columns[i]
                        slot, flags = slot + 1, flags & (flags - np.uint64(1))
            written += kept
        if not len(values):
            ends[row] = written


def _rule(tables: EntryWeights, real: np.dtype) -> np.ndarray:
    return np.array([tables.scale, tables.linear, tables.quadratic, tables.cap], real)


class CpuEntrySums(CpuPlan):
    name = "entry_sums"

    def bind(self, cpu: Cpu, tables: EntryWeights) -> Run:
        rule = _rule(tables, self.real)

        def run(inputs: Sequence[Array], out: np.ndarray, _: None) -> None:
            rows, work = describe_rows([inputs[0], out]), entries_per_row(inputs[0]) / 2 + 16
            split_among_threads(len(out), work, lambda start, stop: _sums_along_rows(rows, start, stop, rule))

        return run


class CpuEntrySumsOfColumns(CpuPlan):
    """For a matrix whose columns are contiguous."""

    name = "entry_sums_in_lanes"

    def bind(self, cpu: Cpu, tables: EntryWeights) -> Run:
        rule = _rule(tables, self.real)

        def run(inputs: Sequence[Array], out: np.ndarray, _: None) -> None:
            rows = describe_rows([inputs[0], out])
            split_into_groups(
                len(out), inputs[0].shape[1] + 8, self.real, 2 * STAGE_SIZE, partial(_sums_in_lanes, rows), rule
            )

        return run


@dataclass(frozen=True)
class CpuSampling(CpuPlan):
    name = "sample_entries"

    def bind(self, cpu: Cpu, tables: EntryWeights) -> Sampler:
        constants = _rule(tables, self.real), tuple(map(U32, tables.keys)), tables.symmetric

        def sample(x: Array, first_row: int, ends: np.ndarray, values: Array | None, columns: Array | None) -> None:
            rows = describe_rows([x])
            results = (np.empty(0, self.real), np.empty(0, np.int32)) if values is None else (values, columns)

            def work(start: int, stop: int) -> None:
                scratch = np.empty(CHUNK, U32), np.zeros(CHUNK, np.uint8)
                _sample(rows, start, stop, first_row, *constants, ends, *results, *scratch)

            split_among_threads(len(ends), entries_per_row(x) + 16, work)

        return sample
