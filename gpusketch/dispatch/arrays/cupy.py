"""CuPy arrays, dense and sparse."""

from functools import cache
from typing import Any

from gpusketch.dispatch.arrays import is_sparse
from gpusketch_kernels.gpu import gpu


class CupyKind:
    def __init__(self, index: int) -> None:
        self.device = gpu(index)
        self.name = f"a CuPy array on {self.device.name}"
        self.activate = self.device.activate
        self.empty = self.device.empty

    def view(self, array: Any) -> Any:
        return array


_kind_on = cache(CupyKind)


def kind_of(array: Any) -> CupyKind:
    return _kind_on((array.data if is_sparse(array) else array).data.device_id)
