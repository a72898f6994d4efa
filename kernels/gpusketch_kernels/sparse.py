"""Compressed sparse rows, on any device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusketch_kernels.plan import Array, ceil_div

Sampler = Callable[[Array, int, Array, Array | None, Array | None], None]
"""``sample(x, first_row, ends, values, columns)``: counts each row's sample into `ends`, or given room, writes it."""


@dataclass(frozen=True)
class SparseRows:
    """Row i holds entries ``indptr[i]`` to ``indptr[i + 1]``. They may be unsorted, repeated or zero.

    Unlike SciPy's and CuPy's classes, a run of rows is a view, and taking it does not wait for the GPU.
    """

    data: Array
    indices: Array
    indptr: Array
    width: int
    ndim = 2

    @classmethod
    def in_runs(cls, values: Array, columns: Array, width: int, length: int, xp: Any) -> "SparseRows":
        """These entries, `length` to a row. A kernel gives a row to one warp or core, however long it is."""
        ends = xp.minimum(xp.arange(max(1, ceil_div(len(values), length)) + 1) * length, len(values))
        return cls(values, columns, ends.astype(columns.dtype), width)

    @classmethod
    def from_sorted(
        cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int], xp: Any
    ) -> "SparseRows":
        """From host entries in the order of their rows."""
        indptr = np.searchsorted(rows, np.arange(shape[0] + 1))
        return cls(xp.asarray(values), xp.asarray(columns.astype(np.int32)), xp.asarray(indptr), shape[1])

    @classmethod
    def empty(cls, shape: tuple[int, int], dtype: np.dtype, xp: Any) -> "SparseRows":
        return cls.from_sorted(np.empty(0, int), np.empty(0, int), np.empty(0, dtype), shape, xp)

    @classmethod
    def stacked(cls, parts: Sequence["SparseRows"], xp: Any) -> "SparseRows":
        """Of parts that hold no entries but their own."""
        starts = np.cumsum([0, *(len(part.data) for part in parts)]).tolist()
        indptr = [parts[0].indptr[:1], *(part.indptr[1:] + start for part, start in zip(parts, starts, strict=False))]
        data, indices = xp.concatenate([part.data for part in parts]), xp.concatenate([part.indices for part in parts])
        return cls(data, indices, xp.concatenate(indptr), parts[0].width)

    def compact_indices(self) -> tuple[Array, Array]:
        """`indices` and `indptr` in one type, as the libraries want them."""
        dtype = np.int32 if max(len(self.data), self.width) < 2**31 else np.int64
        return self.indices.astype(dtype, copy=False), self.indptr.astype(dtype, copy=False)

    @property
    def shape(self) -> tuple[int, int]:
        return self.indptr.shape[0] - 1, self.width

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    def __getitem__(self, rows: slice) -> "SparseRows":
        start, stop, _ = rows.indices(self.shape[0])
        return SparseRows(self.data, self.indices, self.indptr[start : stop + 1], self.width)

    def trimmed(self) -> "SparseRows":
        """Without the entries of other rows. On a GPU, it waits to learn where they are."""
        first, end = int(self.indptr[0]), int(self.indptr[-1])
        return SparseRows(self.data[first:end], self.indices[first:end], self.indptr - first, self.width)

    def coordinates(self, xp: Any) -> tuple[Array, Array, Array]:
        """Row, column and value of each entry."""
        own = self.trimmed()
        return xp.repeat(xp.arange(own.shape[0]), xp.diff(own.indptr)), own.indices, own.data


def is_sparse(array: Any) -> bool:
    """Whether it is a sparse matrix of SciPy or CuPy."""
    return type(array) is not np.ndarray and hasattr(type(array), "tocsr")


def canonical(matrix: Any) -> Any:
    """CSR that holds each column once and in order, as norms need. The caller's matrix is left as it is."""
    if not (matrix := matrix.tocsr()).has_canonical_format:
        matrix = matrix.tocsr(copy=True)
        matrix.sum_duplicates()
    return matrix
