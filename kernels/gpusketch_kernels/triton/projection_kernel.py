"""``z = scale · Π_k x_k T_k``: a tiled matrix product for each factor, multiplied together in registers.

A program owns ROWS x COLUMNS of the output. Neighbouring programs take BAND row tiles of the same columns, so
that the tiles of both operands that are in use at one time stay in L2:

    program   0  8 16 ...
              1  9 17
              .  .  .
              7 15 23
"""

import triton
import triton.language as tl

from gpusketch_kernels.triton.tensor_cores import times_exact


@triton.jit
def projected_product(
    inputs: tl.tuple,
    strides: tl.tuple,
    widths: tl.tuple,
    out: tl.tensor,
    out_stride: tl.tensor,
    m: tl.tensor,
    n_rows: tl.tensor,
    matrices: tl.tensor,
    scale: tl.tensor,
    FACTORS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    BAND: tl.constexpr,
) -> None:
    """`matrices` holds (column tile, depth tiles of every factor, DEPTH, COLUMNS), padded with zeros."""
    column_tiles = tl.cdiv(m, COLUMNS)
    band = tl.program_id(0) // (BAND * column_tiles)
    within = tl.program_id(0) % (BAND * column_tiles)
    height = tl.minimum(BAND, tl.cdiv(n_rows, ROWS) - band * BAND).to(tl.int32)
    row = (band * BAND + within % height).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column_tile = within // height

    all_steps = 0
    for factor in tl.static_range(FACTORS):
        all_steps += tl.cdiv(widths[factor], DEPTH)
    depth = tl.arange(0, DEPTH)
    tile = matrices + column_tile.to(tl.int64) * all_steps * (DEPTH * COLUMNS)
    within_tile = depth[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]

    for factor in tl.static_range(FACTORS):
        # Rows past the end redo the last one, and are not stored.
        start = inputs[factor] + tl.minimum(row, n_rows - 1) * strides[factor]
        steps = tl.cdiv(widths[factor], DEPTH)
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        for step in range(steps):
            at = step * DEPTH + depth[None, :]
            x = tl.load(start + at, at < widths[factor], other=0.0)
            entries = tl.load(tile + step * (DEPTH * COLUMNS) + within_tile)
            if x.dtype == tl.float32:
                # Tensor cores cut their sums off. Over thousands of terms that would show, so add outside.
                total += times_exact(x, entries, tl.zeros((ROWS, COLUMNS), tl.float32), 3)
            else:
                total = tl.dot(x, entries, total)
        tile += steps * (DEPTH * COLUMNS)
        if factor == 0:
            product = scale * total
        else:
            product *= total

    column = column_tile * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    tl.store(out + row * out_stride + column, product.to(out.dtype.element_ty), (row < n_rows) & (column < m))
