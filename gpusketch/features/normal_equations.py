"""Weighted least squares from sums that are built up a tile at a time.

Large products go to SciPy's BLAS alone: NumPy has its own, whose threads would go on spinning against SciPy's.
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from gpusketch.dispatch.gram import GramSum, factor_in_place, gram_of, most_rows_for_dual
from gpusketch_kernels.dtypes import FLOAT64
from gpusketch_kernels.plan import Array, Device

MAX_UNKNOWNS = 1 << 15


class NormalEquations:
    """The Gram matrix of the rows ``√w · [z - shift, y - shift, 1]``, which holds every sum that ridge needs.

    It is kept in float64 whatever the features' type: it has the square of their condition number. The shift is
    the first tile's mean, so that centring at the end cancels nothing.

    While there are far fewer rows than features, they are held instead: that is less to store, and a smaller system.
    """

    rows: np.ndarray | None = None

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

    def sums(self) -> np.ndarray | None:
        """The Gram matrix, also while the rows stand in for it."""
        return self.gram if self.rows is None else gram_of(self.rows)

    def absorb(self, gram: np.ndarray, shift: np.ndarray) -> None:
        """Adds sums around the same shift, and keeps `gram` for the total."""
        _require_no_overflow(np.diag(gram))
        if (earlier := self.sums()) is not None:
            gram += earlier
        self.gram, self.rows, self.shift, self.solutions = gram, None, shift, {}

    def hold(self, parts: list[np.ndarray], shift: np.ndarray) -> None:
        _require_no_overflow(np.array([np.einsum("ij,ij", part, part) for part in parts]))
        parts = parts if self.rows is None else [self.rows, *parts]
        self.rows, self.shift, self.solutions = parts[0] if len(parts) == 1 else np.concatenate(parts), shift, {}

    def solve(self, alpha: float, fit_intercept: bool) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients (targets, m) and intercepts (targets,)."""
        if (alpha, fit_intercept) not in self.solutions:
            self.solutions = {(alpha, fit_intercept): self._solve(alpha, fit_intercept)}
        return self.solutions[alpha, fit_intercept]

    def _solve(self, alpha: float, fit_intercept: bool) -> tuple[np.ndarray, np.ndarray]:
        m, solver = self.m, _solve_by_sums if self.rows is None else _solve_by_rows
        known = self.gram if self.rows is None else self.rows
        assert known is not None and self.shift is not None
        coefficients, mean = solver(known, self.shift, m, alpha, fit_intercept)
        intercepts = mean[m:] - mean[:m] @ coefficients if fit_intercept else np.zeros(len(mean) - m)
        return np.ascontiguousarray(coefficients.T), intercepts


def _require_no_overflow(squares: np.ndarray) -> None:
    if not np.isfinite(squares).all():
        raise ValueError("the normal equations overflow float64: scale X or y down")


def _solve_by_sums(
    gram: np.ndarray, shift: np.ndarray, m: int, alpha: float, fit_intercept: bool
) -> tuple[np.ndarray, np.ndarray]:
    """``(ZᵀZ + α)⁻¹ Zᵀy``, and the mean of features and targets."""
    total = gram[-1, -1]
    offset = gram[:-1, -1] / total
    mean = shift + offset
    # From sums around the shift to sums around the mean, and without an intercept on to sums around 0.
    corrections = [(offset, -total)] if fit_intercept else [(offset, -total), (mean, total)]

    def left() -> np.ndarray:
        matrix = np.array(gram[:m, :m], order="F")
        for vector, weight in corrections:
            scipy.linalg.blas.dsyr(weight, vector[:m], a=matrix, overwrite_a=True)
        return matrix

    right = gram[:m, m:-1] + sum(weight * np.outer(vector[:m], vector[m:]) for vector, weight in corrections)
    size = np.trace(gram[:m, :m]) + (not fit_intercept) * total * mean[:m] @ mean[:m]
    return _solve_penalised(left, right, alpha, size), mean


def _solve_by_rows(
    rows: np.ndarray, shift: np.ndarray, m: int, alpha: float, fit_intercept: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The same, as ``Zᵀ (Z Zᵀ + α)⁻¹ y``."""
    roots = rows[:, -1]
    offset = np.einsum("i,ij->j", roots, rows[:, :-1]) / (roots @ roots)
    centre = offset if fit_intercept else -shift
    features = np.multiply.outer(roots, -centre[:m])
    features += rows[:, :m]
    targets, size = rows[:, m:-1] - np.outer(roots, centre[m:]), np.einsum("ij,ij", features, features)
    duals = _solve_penalised(lambda: gram_of(features.T), targets, alpha, size)
    return scipy.linalg.blas.dgemm(1.0, features.T, duals), shift + offset


def _solve_penalised(left: Callable[[], np.ndarray], right: np.ndarray, alpha: float, size: float) -> np.ndarray:
    """`left` makes the upper triangle of a Gram matrix afresh, from terms whose squares add up to `size`."""
    noise, factor = 16 * np.finfo(float).eps * size, left()
    factor[np.diag_indices(len(factor))] += alpha
    if factor_in_place(factor) and np.diag(factor).min() ** 2 > noise:
        return scipy.linalg.cho_solve((factor, False), right, check_finite=False)
    # alpha is lost in rounding and the matrix is singular: take the solution of least norm.
    del factor
    values, vectors = scipy.linalg.eigh(left(), lower=False, overwrite_a=True)
    inverses = np.divide(1, values + alpha, out=np.zeros(len(values)), where=values + alpha > noise)
    return vectors @ (inverses[:, None] * (vectors.T @ right))


class Accumulation:
    """One batch on one device. The equations change only at `commit`, so an error part of the way loses nothing."""

    def __init__(self, equations: NormalEquations, device: Device, n_rows: int) -> None:
        self.equations, self.device = equations, device
        n_rows += 0 if equations.rows is None else len(equations.rows)
        holds_rows = equations.gram is None and n_rows <= most_rows_for_dual(device, equations.m)
        self._sum = None if holds_rows else GramSum(device, equations.width)
        self._held: list[np.ndarray] = []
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
            self._shift = xp.einsum("i,ij->j", xp.asarray(shares), rows)[:-1]
        rows[:, :-1] -= self._shift
        if weights is not None:
            rows *= xp.asarray(np.sqrt(weights))[:, None]
        if self._sum is None:
            self._held.append(self.device.download(rows))
        else:
            self._sum.add(rows)

    def commit(self) -> None:
        if self._held:
            self.equations.hold(self._held, self.device.download(self._shift))
        elif self._sum is not None and self._shift is not None:
            self.equations.absorb(self._sum.download(), self.device.download(self._shift))
