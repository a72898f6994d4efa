"""Bias, variance and tails, over fixed seeds, against the published bounds."""

import numpy as np
import pytest
import scipy.linalg

import gpusketch as gs
from tests.truth import FAMILIES

SEEDS, D = 600, 16


def unit_vectors():
    """Spiky, flat and random ones: each is the worst case of some sketch."""
    vectors = np.vstack([np.eye(D)[:1], np.ones(D), np.random.default_rng(0).normal(size=(2, D)) + 0.5])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(("degree", "m"), [(1, 7), (2, 33), (3, 64)])
def test_unbiased_within_the_variance_bound(name, degree, m):
    x = unit_vectors()
    errors = np.array([(z := FAMILIES[name]((D,) * degree, m, seed)(*[x] * degree)) @ z.T for seed in range(SEEDS)])
    errors -= (x @ x.T) ** degree
    assert (np.abs(errors.mean(0)) <= 4.5 * errors.std(0) / SEEDS**0.5 + 1e-12).all()
    # Gaussian entries meet the bound exactly, so it gets the sampling error of a variance.
    assert errors.var(0).max() <= (3**degree - 1) / m * (1.5 if name == "gaussian" else 1.1)


def test_complex_signs_have_the_lower_variance():
    x = unit_vectors()[2]
    real, complex_ = (
        np.var([np.sum(gs.TensorSRHT((D,) * 3, 64, seed, signs=signs)(x, x, x) ** 2) for seed in range(SEEDS)])
        for signs in ("real", "complex")
    )
    assert complex_ < 0.75 * real


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("srht-real", "tensor_srht"),
        ("srht-complex", "tensor_srht"),
        ("tensor-sketch", "tensor_sketch"),
        ("rademacher", "projection"),
        ("gaussian", "projection"),
        ("recursive-srht", "recursive"),
        ("recursive-sketch", "recursive"),
    ],
)
def test_min_components_keeps_its_promise(name, method):
    eps, delta, x = 0.5, 0.2, unit_vectors()
    m = gs.min_components(eps, delta, 3, method=method)
    norms = np.array([np.sum(FAMILIES[name]((D,) * 3, m, seed)(x, x, x) ** 2, axis=1) for seed in range(200)])
    assert (np.abs(norms - 1) > eps).mean(0).max() <= delta


def test_min_components_is_chebyshevs_bound_or_better():
    assert gs.min_components(0.1, 0.1, 2, method="tensor_sketch") == 8000
    assert gs.min_components(0.1, 1e-9, 2, method="projection") < 1e6
    assert gs.min_components(0.1, 0.1, 32, method="recursive") < 32 * 8000


def test_recursion_error_grows_as_the_root_of_the_degree():
    x = unit_vectors()[2]
    spread = {
        degree: np.std(
            [np.sum(gs.RecursiveSketch((D,) * degree, 1024, seed)(*[x] * degree) ** 2) for seed in range(40)]
        )
        for degree in (8, 32)
    }
    assert spread[32] < 3 * spread[8] and spread[32] < (8 * 31 / 1024) ** 0.5


@pytest.mark.parametrize("make", FAMILIES.values(), ids=FAMILIES)
@pytest.mark.parametrize("product", ["kronecker", "khatri-rao"])
def test_subspace_embedding(make, product, rng):
    a, b = rng.normal(size=(2, 24, 3 if product == "kronecker" else 9))
    basis = scipy.linalg.orth(np.kron(a, b) if product == "kronecker" else scipy.linalg.khatri_rao(a, b))
    singular_values = scipy.linalg.svdvals(make((24, 24), 2048).apply_tensor(basis.T.reshape(-1, 24, 24)))
    assert np.abs(singular_values - 1).max() < 0.2
