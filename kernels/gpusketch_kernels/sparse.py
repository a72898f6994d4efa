"""Compressed sparse rows, on any device."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusketch_kernels.plan import Array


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
    def single(cls, values: Array, columns: Array, width: int, xp: Any) -> "SparseRows":
        """One row that holds all these entries."""
        columns = columns.astype(np.int64, copy=False)
        return cls(values, columns, xp.arange(2) * values.shape[0], width)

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
        rows = xp.searchsorted(own.indptr, xp.arange(own.data.shape[0]), side="right") - 1
        return rows, own.indices, own.data
