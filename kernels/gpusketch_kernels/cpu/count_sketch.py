"""``z[buckets[j]] += signs[j] · x[j]`` on the CPU, for dense rows, sparse rows and dense columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpusketch_kernels.cpu.device import Cpu
from gpusketch_kernels.cpu.halves import read_vector
from gpusketch_kernels.cpu.launch import (
    ADDRESS,
    ENCODING,
    INDEX_BYTES,
    INDICES,
    STEP,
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
    clear,
    helper,
    kernel,
    lanes_of,
    load_before,
    scalar,
    splat,
    start_of,
    store_before,
)
from gpusketch_kernels.cpu.threads import MIN_VALUES_PER_TASK, split_among_threads
from gpusketch_kernels.plan import Array, Run, ceil_div
from gpusketch_kernels.sparse import SparseRows
from gpusketch_kernels.tables import HashTables, Tables

# Dense rows are sketched this many at a time: they share each look-up, and their additions overlap.
GROUP = 4
# A tall matrix is cut into parts, whose sketches are added. The count is fixed, so that the order of the
# additions does not depend on the machine.
PARTS = 8
SLAB_COLUMNS = 2048


@helper
def scatter_row(rows: Any, matrix: int, row: int, buckets: Any, signs: Any, out: Any, step: int) -> None:
    """Adds the row's count sketch to buckets that lie `step` apart."""
    x, indices, size = row_of(rows, matrix, row, out), rows[matrix, INDICES], rows[matrix, INDEX_BYTES]
    first, end = entries_of(rows, matrix, row)
    for entry in range(first, end):
        column = column_of(indices, size, entry)
        out[buckets[column] * step] += scalar(signs[column], out) * x[entry]


@helper
def _sketch_group(rows: Any, first_row: int, buckets: Any, signs: Any, like: Any) -> None:
    for i in range(GROUP):
        clear(row_of(rows, 1, first_row + i, like), rows[1, WIDTH])
    a, b = row_of(rows, 0, first_row, like), row_of(rows, 0, first_row + 1, like)
    c, d = row_of(rows, 0, first_row + 2, like), row_of(rows, 0, first_row + 3, like)
    out_a, out_b = row_of(rows, 1, first_row, like), row_of(rows, 1, first_row + 1, like)
    out_c, out_d = row_of(rows, 1, first_row + 2, like), row_of(rows, 1, first_row + 3, like)
    for column in range(rows[0, WIDTH]):
        bucket, sign = buckets[column], scalar(signs[column], like)
        out_a[bucket] += sign * a[column]
        out_b[bucket] += sign * b[column]
        out_c[bucket] += sign * c[column]
        out_d[bucket] += sign * d[column]


@kernel
def _sketch_rows(
    rows: np.ndarray, start: int, stop: int, buckets: np.ndarray, signs: np.ndarray, like: np.ndarray
) -> None:
    while start + GROUP <= stop and not rows[0, INDEX_BYTES]:
        _sketch_group(rows, start, start_of(buckets), start_of(signs), like)
        start += GROUP
    for row in range(start, stop):
        out = row_of(rows, 1, row, like)
        clear(out, rows[1, WIDTH])
        scatter_row(rows, 0, row, start_of(buckets), start_of(signs), out, 1)


@kernel
def _add_tall_rows(
    rows: np.ndarray,
    target: int,
    start: int,
    stop: int,
    left: int,
    right: int,
    m: int,
    buckets: np.ndarray,
    signs: np.ndarray,
    like: np.ndarray,
) -> None:
    lanes, encoding = lanes_of(start_of(like)), rows[0, ENCODING]
    if rows[target, STEP] == (right - left) * like.itemsize:
        clear(row_of(rows, target, 0, like), m * (right - left))
    else:
        for bucket in range(m):
            clear(advance(row_of(rows, target, bucket, like), left), right - left)
    for row in range(start, stop):
        x, sign = rows[0, ADDRESS] + row * rows[0, STEP], splat(signs[row], like)
        out = row_of(rows, target, buckets[row], like)
        for at in range(left, right, lanes):
            store_before(out, at, load_before(out, at, right) + sign * read_vector(x, encoding, at, right, like), right)


@helper
def densify_row(rows: Any, matrix: int, row: int, out: Any) -> None:
    x, indices, size = row_of(rows, matrix, row, out), rows[matrix, INDICES], rows[matrix, INDEX_BYTES]
    first, end = entries_of(rows, matrix, row)
    clear(out, rows[matrix, WIDTH])
    for entry in range(first, end):
        out[column_of(indices, size, entry)] += x[entry]


@kernel
def _densify(rows: np.ndarray, start: int, stop: int, like: np.ndarray) -> None:
    for row in range(start, stop):
        densify_row(rows, 0, row, row_of(rows, 1, row, like))


class CpuDensify(CpuPlan):
    name = "densify"

    def bind(self, cpu: Cpu, tables: Tables) -> Run:
        like = np.empty(0, self.real)

        def run(inputs: Sequence[SparseRows], out: np.ndarray, _: None) -> None:
            rows = describe_rows([inputs[0], out])
            split_among_threads(len(out), out.shape[1] / 4, lambda start, stop: _densify(rows, start, stop, like))

        return run


class CpuCountSketch(CpuPlan):
    name = "count_sketch"

    def bind(self, cpu: Cpu, tables: HashTables) -> Run:
        constants = tables.buckets[0], tables.signs[0], np.empty(0, self.real)

        def run(inputs: Sequence[Array], out: np.ndarray, _: None) -> None:
            rows, n_rows = describe_rows([inputs[0], out]), len(out)

            def work(start: int, stop: int) -> None:
                _sketch_rows(rows, start * GROUP, min(stop * GROUP, n_rows), *constants)

            split_among_threads(ceil_div(n_rows, GROUP), GROUP * (2 * entries_per_row(inputs[0]) + tables.m / 4), work)

        return run


class CpuTallCountSketch(CpuPlan):
    """For ``S(A, axis=0)`` in C order, where whole rows of A are added to rows of the output."""

    name = "count_sketch_tall"

    def bind(self, cpu: Cpu, tables: HashTables) -> Run:
        m, constants = tables.m, (tables.buckets[0], tables.signs[0], np.empty(0, self.real))

        def run(inputs: Sequence[np.ndarray], out: np.ndarray, _: None) -> None:
            tall, total = inputs[0].T, out.T
            height, width = tall.shape
            if tall.size + total.size < MIN_VALUES_PER_TASK:
                _add_tall_rows(describe_rows([tall, total]), 1, 0, height, 0, width, m, *constants)
                return
            parts = max(1, min(PARTS, height // (16 * m), 1 + 2 * cpu.workspace_bytes // total.nbytes))
            parts -= parts > 1 and parts % 2
            slabs = max(ceil_div(width, SLAB_COLUMNS), min(2 // parts, width // 64))
            partials = cpu.empty((parts - 1, m, width), self.real)
            rows = describe_rows([tall, total, *partials])

            def work(start: int, stop: int) -> None:
                for part, slab in (divmod(task, slabs) for task in range(start, stop)):
                    run_of_rows = height * part // parts, height * (part + 1) // parts
                    columns = width * slab // slabs, width * (slab + 1) // slabs
                    _add_tall_rows(rows, 1 + part, *run_of_rows, *columns, m, *constants)

            split_among_threads(parts * slabs, (tall.size + total.size) / (parts * slabs), work)
            with np.errstate(over="ignore", invalid="ignore"):
                for partial in partials:
                    total += partial

        return run
