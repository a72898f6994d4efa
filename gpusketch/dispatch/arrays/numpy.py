"""NumPy arrays, SciPy's sparse ones, and whatever NumPy can convert."""

from typing import Any

import numpy as np

from gpusketch_kernels.cpu.device import CPU
from gpusketch_kernels.sparse import is_sparse


class NumpyKind:
    name = "a NumPy array"
    device = CPU
    activate = staticmethod(CPU.activate)
    empty = staticmethod(CPU.empty)
    csr = staticmethod(CPU.csr)

    def adopt(self, array: np.ndarray) -> Any:
        return array[()]

    def view(self, array: Any) -> Any:
        if type(array) is np.ndarray or is_sparse(array):
            return array
        if np.ma.is_masked(array):
            raise TypeError("a sketch would use the values under a mask: pass array.filled(0) instead")
        return np.asarray(array)


NUMPY = NumpyKind()


def kind_of(array: Any) -> NumpyKind:
    return NUMPY
