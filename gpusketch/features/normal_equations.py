"""Weighted least squares from sums that are built up a tile at a time."""

import numpy as np
import scipy.linalg

from gpusketch.dispatch.gram import GramSum, factor_in_place
from gpusketch_kernels.dtypes import FLOAT64
from gpusketch_kernels.plan import Array, Device

MAX_UNKNOWNS = 1 << 15


class NormalEquations:
    """The Gram matrix of the rows ``√w · [z - shift, y - shift, 1]``, which holds every sum that ridge needs.

    It is kept in float64 whatever the features' type: it has the square of their condition number. The shift is
    the first tile's mean, so that centring at the end cancels nothing.
    """

    def __init__(self, m: int, n_targets: int) -> None:
        if m + n_targets > MAX_UNKNOWNS:
            raise ValueError(
                f"ridge holds a square matrix as wide as n_components plus the targets, up to {MAX_UNKNOWNS}; "
                f"got {m} and {n_targets}"
            )
        self.m, self.width = m, m + n_targets + 1
        self.gram: np.ndarray | None = None
        """Only its upper triangle counts."""
        self.shift: np.ndarray | None = None
        self.solutions: dict[tuple[float, bool], tuple[np.ndarray, np.ndarray]] = {}

    def accumulating(self, device: Device) -> "Accumulation":
        return Accumulation(self, device)

    def absorb(self, gram: np.ndarray, shift: np.ndarray) -> None:
        """Adds sums around the same shift, and keeps `gram` for the total."""
        if not np.isfinite(np.diag(gram)).all():
            raise ValueError("the normal equations overflow float64: scale X or y down")
        if self.gram is not None:
            gram += self.gram
        self.gram, self.shift, self.solutions = gram, shift, {}

    def solve(self, alpha: float, fit_intercept: bool) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients (targets, m) and intercepts (targets,)."""
        if (alpha, fit_intercept) not in self.solutions:
            self.solutions = {(alpha, fit_intercept): self._solve(alpha, fit_intercept)}
        return self.solutions[alpha, fit_intercept]

    def _solve(self, alpha: float, fit_intercept: bool) -> tuple[np.ndarray, np.ndarray]:
        assert self.gram is not None and self.shift is not None
        m, total = self.m, self.gram[-1, -1]
        offset = self.gram[:-1, -1] / total
        mean = self.shift + offset
        # From sums around the shift to sums around the mean, and without an intercept on to sums around 0.
        corrections = [(offset, -total)] if fit_intercept else [(offset, -total), (mean, total)]

        def system() -> tuple[np.ndarray, np.ndarray]:
            assert self.gram is not None
            left, right = np.array(self.gram[:m, :m], order="F"), self.gram[:m, m:-1].copy()
            for vector, weight in corrections:
                scipy.linalg.blas.dsyr(weight, vector[:m], a=left, overwrite_a=True)
                right += weight * np.outer(vector[:m], vector[m:])
            left[np.diag_indices(m)] += alpha
            return left, right

        noise = np.finfo(float).eps * (np.trace(self.gram[:m, :m]) + (not fit_intercept) * total * mean[:m] @ mean[:m])
        left, right = system()
        if factor_in_place(left) and np.diag(left).min() ** 2 > 16 * noise:
            coefficients = scipy.linalg.cho_solve((left, False), right, check_finite=False)
        else:  # alpha is lost in rounding and the features are dependent: take the solution of least norm
            del left
            values, vectors = scipy.linalg.eigh(system()[0], lower=False, overwrite_a=True)
            inverses = np.divide(1, values, out=np.zeros(m), where=values > 16 * noise)
            coefficients = vectors @ (inverses[:, None] * (vectors.T @ right))
        intercepts = mean[m:] - mean[:m] @ coefficients if fit_intercept else np.zeros(len(mean) - m)
        return np.ascontiguousarray(coefficients.T), intercepts


class Accumulation:
    """One batch on one device. The equations change only at `commit`, so an error part of the way loses nothing."""

    def __init__(self, equations: NormalEquations, device: Device) -> None:
        self.equations, self.device = equations, device
        self._sum = GramSum(device, equations.width)
        self._shift = None if equations.shift is None else device.xp.asarray(equations.shift)

    def add(self, features: Array, targets: np.ndarray, weights: np.ndarray | None) -> None:
        xp, m = self.device.xp, self.equations.m
        rows = self.device.empty((features.shape[0], self.equations.width), FLOAT64)
        self.device.copy(rows[:, :m], features)
        rows[:, m:-1], rows[:, -1] = xp.asarray(targets, FLOAT64), 1
        if weights is not None and not weights.any():
            return
        if self._shift is None:
            shares = np.full(len(targets), 1 / len(targets)) if weights is None else weights / weights.sum()
            self._shift = (xp.asarray(shares) @ rows)[:-1]
        rows[:, :-1] -= self._shift
        if weights is not None:
            rows *= xp.asarray(np.sqrt(weights))[:, None]
        self._sum.add(rows)

    def commit(self) -> None:
        if self._shift is not None:
            self.equations.absorb(self._sum.download(), self.device.download(self._shift))
