"""Chunk-level plumbing."""

from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize

from gpusketch.dispatch.arrays import kind_of

# Sums add this many parts at a time.
FAN_IN = 4


def shared(tables: Any) -> Any:
    """As one key of the graph, which travels to each worker once however many tasks use it."""
    return dask.delayed(tables, name=f"gpusketch-tables-{tokenize(tables)}", traverse=False)


def dense_meta(like: da.Array, ndim: int, dtype: np.dtype) -> Any:
    """Results are dense, and on the device of the input's chunks."""
    return kind_of(like._meta).empty((0,) * ndim, dtype)


def refuse_out(out: Any) -> None:
    if out is not None:
        raise TypeError("the result for a Dask array is lazy, so there is no out: pass the result to dask.array.store")


def row_blocks(x: da.Array) -> list[tuple[slice, Any]]:
    """The whole rows of a matrix: each chunk's place, and the delayed chunk."""
    x = x.rechunk({1: -1})
    ends = np.cumsum(x.chunks[0]).tolist()
    blocks = zip(ends, x.chunks[0], x.to_delayed().ravel(), strict=True)
    return [(slice(end - size, end), block) for end, size, block in blocks if size] or [
        (slice(0, 0), x._meta.reshape(0, x.shape[1]))
    ]


def map_rows(
    function: Callable[..., Any], x: da.Array, tail: tuple[int, ...], dtype: np.dtype, *arguments: Any, meta: Any = None
) -> da.Array:
    """``function(*arguments, chunk, first_row)`` on whole rows, giving rows of shape `tail`."""
    meta = dense_meta(x, 1 + len(tail), dtype) if meta is None else meta
    task = dask.delayed(function, pure=True)
    parts = [
        da.from_delayed(task(*arguments, block, rows.start), (rows.stop - rows.start, *tail), meta=meta)
        for rows, block in row_blocks(x)
    ]
    return da.concatenate(parts)


def tree_reduce(merge: Callable[..., Any], parts: Sequence[Any]) -> Any:
    """Computes it now."""
    while len(parts) > 1:
        parts = [
            dask.delayed(merge, pure=True)(*parts[first : first + FAN_IN]) for first in range(0, len(parts), FAN_IN)
        ]
    return parts[0].compute()


def add(first: Any, *others: Any) -> Any:
    return sum(others, first)
