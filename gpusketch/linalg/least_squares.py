"""Least squares for tall matrices: sketch, precondition, iterate.

The singular vectors of a sketch of A give a basis N in which ``A N`` is nearly orthonormal. Conjugate gradients on its
normal equations then gain most of a digit for each pass over A, whatever the condition number. They restart from the
true residual, which is what brings the accuracy of a direct solver (Epperly, Meier and Nakatsukasa, 2024).

If A is well conditioned, and up to a few thousand columns wide, its own Gram matrix is a cheaper preconditioner.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpusketch.dispatch.arrays import kind_of
from gpusketch.dispatch.operands import shared_kind
from gpusketch.dispatch.primitive import as_dense
from gpusketch.dispatch.ranges import traced
from gpusketch.linalg.matrix import Matrix, require_finite_result
from gpusketch.sketches.base import MAX_DENSE_ENTRIES
from gpusketch.sketches.hashing import CountSketch
from gpusketch.sketches.streams import Family, Role, Stream, resolve_seed
from gpusketch_kernels.dtypes import FLOAT64, accumulator
from gpusketch_kernels.plan import Array, row_tiles

EPSILON = float(np.finfo(float).eps)
# One count sketch can merge two columns that each have a single non-zero. Several, stacked, do not.
STACKED_SKETCHES = 4
LEAST_ROWS_PER_COLUMN, LEAST_ENTRIES = 24, 1 << 18
MAX_ATTEMPTS, MAX_RESTARTS, MAX_STEPS = 3, 6, 200
# The normal equations are tried up to this width: where A is not tall enough for a sketch, and where it is.
MOST_GRAM_COLUMNS = 8192, 2048
LEAST_GRAM_TERMS, MOST_GRAM_CONDITION = 1 << 15, 1e10
SAMPLED_PER_COLUMN, LEAST_SAMPLED_TERMS = 4, 1 << 30


def _inverse_and_condition(gram: np.ndarray) -> tuple[np.ndarray, float] | None:
    """None if it is ill conditioned, or so large or small that squares may have left the range."""
    if not 1e-100 < (norm := np.linalg.norm(gram, 1)) < 1e100:
        return None
    try:
        inverse = np.linalg.inv(gram)
    except np.linalg.LinAlgError:
        return None
    return (
        (inverse, condition) if (condition := float(norm * np.linalg.norm(inverse, 1))) < MOST_GRAM_CONDITION else None
    )


class _Problem:
    """All arithmetic is in float64. Small matrices live on the host."""

    def __init__(self, a: Matrix, b: Matrix) -> None:
        self.a, self.b, self.device = a, b, a.device
        self.tiles = row_tiles(a.shape[0], 0 if a.is_sparse else 8 * a.shape[1], self.device.tile_bytes_for_reuse)
        if a.is_sparse:
            self.a = replace(a, array=a.tile(slice(None), FLOAT64))

    def sketched(self, seed: int, attempt: int) -> np.ndarray:
        """R of the sketch of ``[A, b]``."""
        (rows, n), xp = self.a.shape, self.device.xp
        # A taller sketch saves passes, until factoring it costs more than they do.
        m = int(min(max(4 * n, 40 * rows / n), rows / 6, 64 * n) / STACKED_SKETCHES) + 8
        words = Stream(seed, Family.LEAST_SQUARES, attempt, Role.SEEDS).words(STACKED_SKETCHES)
        stack = self.device.empty((STACKED_SKETCHES, m, n + self.b.shape[1]), FLOAT64)
        for word, part in zip(words, stack, strict=True):
            sketch = CountSketch(rows, m, int(word))
            sketch(self.a.array, axis=0, out=part[:, :n])
            sketch(self.b.array, axis=0, out=part[:, n:])
        require_finite_result(stack, self.a, self.b)
        return (
            self.device.download(xp.linalg.qr(stack.reshape(-1, stack.shape[2]), mode="r"))[:n] / STACKED_SKETCHES**0.5
        )

    def gradient(self, x: np.ndarray, scales: tuple[float, np.ndarray | None]) -> tuple[np.ndarray, np.ndarray]:
        """``Aᵀ r`` and ``‖r‖``, for ``r = b - A x``, with A and b divided by `scales`. Without b's, b is zero."""
        xp, (a_scale, b_scales) = self.device.xp, scales
        point, total, squares = xp.asarray(-x / a_scale), xp.zeros(x.shape), xp.zeros(x.shape[1])
        divisors = None if b_scales is None else xp.asarray(b_scales)
        for tile in self.tiles:  # each is used twice while it is in the cache
            part = self.a.tile(tile, FLOAT64)
            residual = part @ point
            if divisors is not None:
                residual += as_dense(self.device, self.b.rows[tile], FLOAT64) / divisors
                squares += (residual * residual).sum(axis=0)
            total += part.T @ residual
        return self.device.download(total) / a_scale, np.sqrt(self.device.download(squares))

    def solve(self, seed: int, attempt: int) -> np.ndarray | None:
        """None if the sketch has lost a direction that A has."""
        n, factor = self.a.shape[1], self.sketched(seed, attempt)
        left, values, right = np.linalg.svd(factor[:, :n])
        scale, b_scales = values[0] or 1.0, np.where(factor[:, n:].any(axis=0), np.abs(factor[:, n:]).max(axis=0), 1)
        cutoff = EPSILON * max(n, 256)
        kept = values / scale > cutoff
        if not kept.all():
            probes = right[~kept].T @ np.random.default_rng(0).normal(size=(n - kept.sum(), 2))
            products = (self.a.tile(tile, FLOAT64) @ self.device.xp.asarray(probes / scale) for tile in self.tiles)
            if sum(float((own * own).sum()) for own in products) > (4 * cutoff) ** 2 * np.sum(probes**2):
                return None
        basis = right[kept].T / (values[kept] / scale)
        x = basis @ (left[:, kept].T @ (factor[:, n:] / b_scales))
        return self._refined(x, basis, values[kept][:, None] / scale, scale, b_scales)

    def _refined(
        self, x: np.ndarray, basis: np.ndarray, values: np.ndarray, scale: float, b_scales: np.ndarray
    ) -> np.ndarray | None:
        previous = np.full(x.shape[1], np.inf)
        for _ in range(MAX_RESTARTS):
            gradient, residual_norms = self.gradient(x, (scale, b_scales))
            # Under these weights, the norm is Karlson and Waldén's estimate of the backward error.
            weights = values / np.maximum(np.hypot(values * np.linalg.norm(x, axis=0), residual_norms), 1e-300)
            error = basis.T @ gradient
            sizes = np.linalg.norm(weights * error, axis=0)
            if not (active := (sizes > 2 * EPSILON) & (sizes < previous / 8)).any():
                break
            # One run cannot gain more than rounding in the basis allows.
            wanted = np.maximum(EPSILON, EPSILON * sizes / values[-1])
            step = self._conjugate_gradients(basis, error[:, active], (weights / wanted)[:, active], scale)
            if step is None:
                return None
            x[:, active] += basis @ step
            previous = np.where(active, np.where(sizes > 1e3 * EPSILON, np.inf, sizes), 0)
        return x * (b_scales / scale)

    def _conjugate_gradients(
        self, basis: np.ndarray, residual: np.ndarray, weights: np.ndarray, scale: float
    ) -> np.ndarray | None:
        """Goes on until the weighted norm of each column's residual is below 1."""
        y, direction, squares = np.zeros_like(residual), residual.copy(), (residual**2).sum(axis=0)
        for _ in range(MAX_STEPS):
            if not (own := np.linalg.norm(weights * residual, axis=0) > 1).any():
                return y
            product = -basis.T @ self.gradient(basis @ direction[:, own], (scale, None))[0]
            length = squares[own] / (direction[:, own] * product).sum(axis=0)
            y[:, own] += length * direction[:, own]
            residual[:, own] -= length * product
            new_squares = (residual[:, own] ** 2).sum(axis=0)
            direction[:, own] = residual[:, own] + new_squares / squares[own] * direction[:, own]
            squares[own] = new_squares
        return None

    def solve_normal_equations(self) -> np.ndarray | None:
        """With corrections from the true residual. None unless A is so well conditioned that those converge at once."""
        xp, (rows, n) = self.device.xp, self.a.shape
        if rows >= 8 * SAMPLED_PER_COLUMN * n and rows * n * n >= LEAST_SAMPLED_TERMS:  # a sample shows that early
            sample = self.a.tile(xp.arange(0, rows, rows // (SAMPLED_PER_COLUMN * n)), FLOAT64)
            if _inverse_and_condition(self.device.download(sample.T @ sample)) is None:
                return None
        gram, right = xp.zeros((n, n)), xp.zeros((n, self.b.shape[1]))
        for tile in row_tiles(rows, 8 * n, max(self.device.tile_bytes_for_reuse, 32 * n * n)):
            part = self.a.tile(tile, FLOAT64)
            gram += part.T @ part
            right += part.T @ as_dense(self.device, self.b.rows[tile], FLOAT64)
        sizes = np.abs(right := self.device.download(right)).max(axis=0)
        found = _inverse_and_condition(self.device.download(gram))
        if found is None or not 1e-100 < sizes.min() <= sizes.max() < 1e100:
            return None
        inverse, condition = found
        x = inverse @ right
        for _ in range(1 if condition < 1e6 else 3):  # each gains a factor of about condition · ε
            x += inverse @ self.gradient(x, (1.0, np.ones(x.shape[1])))[0]
        return x

    def solutions(self, seed: int) -> Iterator[np.ndarray | None]:
        """The ways that beat the direct solver, cheapest first."""
        (rows, n), targets = self.a.shape, self.b.shape[1]
        can_sketch = rows >= LEAST_ROWS_PER_COLUMN * (n + targets) and rows * n >= LEAST_ENTRIES
        suits_gram = targets <= n <= min(rows, MOST_GRAM_COLUMNS[can_sketch]) and rows * n * n >= LEAST_GRAM_TERMS
        if targets and suits_gram and not self.a.is_sparse:
            yield self.solve_normal_equations()
        for attempt in range(MAX_ATTEMPTS if can_sketch else 0):
            yield self.solve(seed, attempt)

    def solve_directly(self) -> Array:
        if (size := self.a.shape[0] * self.a.shape[1]) > MAX_DENSE_ENTRIES and self.a.is_sparse:
            raise ValueError(f"A of shape {self.a.shape} is not tall enough to sketch, and too large to make dense")
        self.a.require_finite()
        self.b.require_finite()
        if not size or not self.b.shape[1]:
            return self.device.xp.zeros((self.a.shape[1], self.b.shape[1]))
        a, b = (as_dense(self.device, own.rows, FLOAT64) for own in (self.a, self.b))
        return self.device.xp.linalg.lstsq(a, b, rcond=EPSILON * max(min(a.shape), 256))[0]


@traced
def lstsq(A: Any, b: Any, *, seed: int | None = None) -> Any:
    """The x of least norm that minimises ``‖A x - b‖``, as accurately as LAPACK finds it, and for tall A faster.

    Parameters
    ----------
    A : matrix of shape (rows, n), dense or sparse
        Directions with a singular value below ``2.2e-16 · max(n, 256)`` of the largest count as its null space.
    b : array of shape (rows,) or (rows, k)
    seed : int, optional
        It changes the result only by rounding.

    Returns
    -------
    array of shape (n,) or (n, k)

    Examples
    --------
    >>> import numpy as np, gpusketch as gs
    >>> A = np.random.default_rng(0).normal(size=(100_000, 3))
    >>> gs.lstsq(A, A @ [1, 2, 3]).round(12)
    array([1., 2., 3.])
    """
    seed = resolve_seed(seed)
    with (kind := shared_kind([A, b])).activate(), np.errstate(over="ignore", invalid="ignore"):
        a, given = Matrix.of(kind, "A", A), kind.view(b)
        if given.ndim not in (1, 2) or given.shape[0] != a.shape[0]:
            raise ValueError(f"b must have shape ({a.shape[0]},) or ({a.shape[0]}, k), got {given.shape}")
        targets = Matrix.of(kind_of(given), "b", given.reshape(-1, 1) if given.ndim == 1 else given)
        problem = _Problem(a, targets)
        x = next((own for own in problem.solutions(seed) if own is not None), None)
        x = (problem.solve_directly() if x is None else kind.device.xp.asarray(x)).astype(
            accumulator(a.real, targets.real)
        )
        require_finite_result(x, targets)
        return kind.adopt(x[:, 0] if given.ndim == 1 else x)
