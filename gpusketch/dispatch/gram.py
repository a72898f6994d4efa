"""``Σ XᵀX`` over tiles, by the device's BLAS."""

import numpy as np
from scipy.linalg.blas import dsyrk

from gpusketch_kernels.plan import Array, Device


class GramSum:
    """Of C-ordered float64 rows. Only the upper triangle of the result counts."""

    def __init__(self, device: Device, width: int) -> None:
        self._device = device
        self._total = device.xp.zeros((width, width), order="F")

    def add(self, rows: Array) -> None:
        if self._device.limits is None:  # in place, and half the arithmetic
            dsyrk(1.0, rows.T, beta=1.0, c=self._total, overwrite_c=True)
        else:
            self._total += rows.T @ rows

    def download(self) -> np.ndarray:
        return self._device.download(self._total)
