"""Kundu and Drineas's probabilities, ``p = mix · x² / ‖X‖_F² + (1 - mix) · |x| / Σ|X|``, and how many draws to take."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpusketch.dispatch.primitives.entries import entry_sums
from gpusketch.linalg.matrix import Matrix
from gpusketch_kernels.plan import row_tiles
from gpusketch_kernels.tables import EntryWeights

DENSITY_TOLERANCE = 0.002
MAX_PASSES = 200


class Totals(NamedTuple):
    """The columns of `entry_sums`, over all rows."""

    linear: float
    quadratic: float
    capped: float
    nonzeros: float
    largest: float


def totals_of(matrix: Matrix, weights: EntryWeights) -> Totals:
    device, sums, largest = matrix.device, np.zeros(4), 0.0
    for tile in row_tiles(matrix.shape[0] * bool(matrix.shape[1]), 64, device.workspace_bytes):
        entry_sums(
            device, weights, [matrix.rows[tile]], by_row := device.empty((tile.stop - tile.start, 5), matrix.real)
        )
        on_host = device.download(by_row)
        with np.errstate(over="ignore", invalid="ignore"):
            sums, largest = sums + on_host[:, :4].sum(axis=0, dtype=float), max(largest, float(on_host[:, 4].max()))
    linear, quadratic, capped, nonzeros = sums.tolist()
    return Totals(linear, quadratic, capped, nonzeros, largest)


@dataclass(frozen=True)
class Distribution:
    matrix: Matrix
    mix: float
    scale: float
    """A power of two that keeps squares within range. The sums are of the entries times it."""
    totals: Totals

    @classmethod
    def of(cls, matrix: Matrix, mix: float) -> "Distribution":
        """One pass, or two for entries so large or small that their squares leave the type's range."""
        totals, scale, limits = totals_of(matrix, EntryWeights()), 1.0, np.finfo(matrix.real)
        if totals.capped:
            matrix.require_finite()
        if abs(exponent := math.frexp(totals.largest)[1]) > limits.maxexp // 4:
            scale = 2.0 ** -max(limits.minexp + 2, min(exponent, limits.maxexp - 4))
            totals = totals_of(matrix, EntryWeights(scale))
        return cls(matrix, mix, scale, totals)

    @property
    def frobenius_norm(self) -> float:
        """Times `scale`."""
        return math.sqrt(self.totals.quadratic)

    def weights(self, draws: float) -> EntryWeights:
        """``draws · p``."""
        most = float(np.finfo(self.matrix.real).max)
        linear, quadratic = (
            draws * (1 - self.mix) / self.totals.linear,
            math.sqrt(draws * self.mix) / self.frobenius_norm,
        )
        return EntryWeights(self.scale, min(linear, most), min(quadratic, most), cap=1)

    def everything(self) -> EntryWeights:
        most = float(np.finfo(self.matrix.real).max)
        return EntryWeights(most, most, most, cap=1)

    def draws_to_keep(self, entries: float) -> float:
        """Solves ``Σ min(1, s p) = entries``. The sum is concave in s, so Newton's method rises to it from below."""
        if entries >= self.totals.nonzeros:
            return math.inf
        draws = entries
        for _ in range(MAX_PASSES):
            own = totals_of(self.matrix, self.weights(draws))
            uncapped = own.linear + own.quadratic
            if own.capped + uncapped >= (1 - DENSITY_TOLERANCE) * entries or draws >= 1e308:
                break
            draws = min(draws * ((entries - own.capped) / uncapped if uncapped else 1e20), 1e308)
        return draws

    def bound(self, scaled_error: float, delta: float) -> float:
        """The paper's number of draws for this spectral error, times `scale`, with probability ``1 - delta``."""
        (r, c), ratio = self.matrix.shape, self.frobenius_norm / scaled_error if scaled_error else math.inf
        return 6 * max(r, c) * math.log((r + c) / delta) * max(ratio * ratio, ratio) / (2 * min(self.mix, 1 - self.mix))
