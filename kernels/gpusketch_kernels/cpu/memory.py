"""Addresses and alignment of NumPy arrays."""

import ctypes
from math import prod

import numpy as np

CACHE_LINE = 64
_read_word, _DATA_FIELD = ctypes.c_size_t.from_address, object.__basicsize__


def address_of(array: np.ndarray) -> int:
    """What NumPy's C macro PyArray_DATA reads. `array.ctypes.data` takes ten times as long."""
    return _read_word(id(array) + _DATA_FIELD).value


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Starts on a cache line. NumPy promises 16 bytes, and then every vector straddles two lines."""
    size = prod(shape) * dtype.itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -address_of(memory) % CACHE_LINE)
