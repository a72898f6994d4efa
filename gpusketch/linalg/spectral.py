"""Spectral norms, from products with vectors alone."""

from typing import Any

import numpy as np

from gpusketch.linalg.matrix import Matrix
from gpusketch_kernels.plan import Array, row_tiles

# Enough for 0.3%, even at the edge of a dense spectrum.
LANCZOS_STEPS = 48


class Difference:
    """``scale · (matrix - approximation)``, which is never formed."""

    def __init__(self, matrix: Matrix, scale: float, approximation: Any = None) -> None:
        self.matrix, self.scale, self.approximation = matrix, scale, approximation
        self.dtype = matrix.array.dtype if matrix.array.dtype.kind == "c" else matrix.real
        is_ready = matrix.is_sparse or matrix.array.dtype == self.dtype
        self._tiles = row_tiles(matrix.shape[0], 0 if is_ready else 8 * matrix.shape[1], matrix.device.workspace_bytes)

    def times(self, vector: np.ndarray, transposed: bool = False) -> np.ndarray:
        # Half of the scale on each side keeps both the vector and the product within range.
        device, root = self.matrix.device, self.scale**0.5
        v, parts = (
            device.xp.asarray((root * vector).astype(self.dtype)),
            (self.matrix.tile(tile, self.dtype) for tile in self._tiles),
        )
        product: Array
        if transposed:
            product = sum(part.T @ v[tile] for part, tile in zip(parts, self._tiles, strict=True))
        else:
            product = device.xp.concatenate([part @ v for part in parts])
        if self.approximation is not None:
            product = product - (self.approximation.T if transposed else self.approximation) @ v
        return root * device.download(product).astype(np.result_type(self.dtype, float))

    def norm(self) -> float:
        """By Lanczos's method on the smaller Gram matrix, from a fixed start."""
        is_wide, size = self.matrix.shape[0] < self.matrix.shape[1], min(self.matrix.shape)
        v = np.random.default_rng(0).normal(size=size)
        previous, diagonal, beside, length = 0 * v, [], [], float(np.linalg.norm(v))
        for _ in range(min(LANCZOS_STEPS, 2 * size)):
            v = v / length
            w = self.times(self.times(v, is_wide).conj(), not is_wide).conj()
            diagonal.append(np.vdot(v, w).real)
            v, previous = w - diagonal[-1] * v - length * previous, v
            beside.append(length := float(np.linalg.norm(v)))
            if length <= 1e-10 * max(diagonal):
                break
        return float(np.sqrt(max(0, np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside[:-1], -1))[-1])))
