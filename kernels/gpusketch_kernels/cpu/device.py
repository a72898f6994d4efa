"""The CPU as a device."""

import ctypes
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import Any

import numpy as np

from gpusketch_kernels.cpu.copy import copy
from gpusketch_kernels.plan import Limits
from gpusketch_kernels.sparse import SparseRows

CACHE_LINE = 64
_NO_CONTEXT = nullcontext()
_read_word, _DATA_FIELD = ctypes.c_size_t.from_address, object.__basicsize__


def address_of(array: np.ndarray) -> int:
    """What NumPy's C macro PyArray_DATA reads. `array.ctypes.data` takes ten times as long."""
    return _read_word(id(array) + _DATA_FIELD).value


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Starts on a cache line. NumPy promises 16 bytes, and then every vector straddles two lines."""
    size = prod(shape) * dtype.itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -address_of(memory) % CACHE_LINE)


class Cpu:
    name = "cpu"
    xp = np
    limits: Limits | None = None
    workspace_bytes = 16 << 20
    tile_bytes_for_reuse = 4 << 20
    address = staticmethod(address_of)

    def activate(self) -> AbstractContextManager[None]:
        return _NO_CONTEXT

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return aligned_empty(shape, dtype) if prod(shape) > 1 << 14 else np.empty(shape, dtype)

    def copy(self, target: np.ndarray, source: np.ndarray) -> None:
        copy(target, source)

    def keep(self, table: np.ndarray) -> np.ndarray:
        return table

    def csr(self, rows: SparseRows) -> Any:
        from scipy.sparse import csr_array

        return csr_array((rows.data, *rows.compact_indices()), shape=rows.shape)

    def matrix(self, host: Any) -> Any:
        return host

    def download(self, array: np.ndarray) -> np.ndarray:
        return array

    def is_capturing(self) -> bool:
        return False


CPU = Cpu()
