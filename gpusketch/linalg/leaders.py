"""The k best entries of a matrix that is seen a tile at a time."""

import numpy as np

from gpusketch_kernels.plan import Array, Device


class Leaders:
    def __init__(self, device: Device, k: int, real: np.dtype) -> None:
        self.xp, self.k, self.bar = device.xp, k, -np.inf
        """Only a score above the bar can still get in."""
        self._parts = [(*(self.xp.zeros(0, np.int64),) * 2, *(self.xp.zeros(0, real),) * 2)]

    def offer(self, rows: Array, columns: Array, values: Array, scores: Array) -> None:
        self._parts.append((rows, columns, values, scores))
        if sum(len(part[0]) for part in self._parts) >= (self.k if self.bar == -np.inf else 2 * self.k):
            self.best()

    def offer_tile(self, scores: Array, top: int, left: int) -> None:
        flat, xp = scores.ravel(), self.xp
        places = xp.flatnonzero(flat > self.bar) if self.bar > -np.inf else xp.arange(len(flat))
        if len(places) > 4 * self.k:
            places = xp.sort(places[xp.argpartition(-flat[places], self.k)[: self.k]])
        self.offer(top + places // scores.shape[1], left + places % scores.shape[1], flat[places], flat[places])

    def best(self) -> tuple[Array, Array, Array]:
        """Rows, columns and values, best first."""
        merged = [self.xp.concatenate(own) for own in zip(*self._parts, strict=True)]
        order = self.xp.argsort(-merged[3], kind="stable")[: self.k]
        rows, columns, values, scores = (own[order] for own in merged)
        self._parts = [(rows, columns, values, scores)]
        if len(scores) == self.k:
            self.bar = float(scores[-1])
        return rows, columns, values
