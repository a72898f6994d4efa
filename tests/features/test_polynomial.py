"""`PolynomialSketch`: each map against the kernel itself, and the choice between them."""

import math

import numpy as np
import pytest
import scipy.sparse
from sklearn.kernel_approximation import PolynomialCountSketch
from sklearn.metrics.pairwise import polynomial_kernel

import gpusketch as gs
from tests.truth import FLOATS, apply, assert_close

METHODS = ["auto", "series", "tensor_srht", "tensor_sketch", "projection", "recursive"]


def fit(x, **settings):
    return gs.PolynomialSketch(**{"random_state": 0} | settings).fit(x)


def wide_sparse(rng, n_rows=40):
    x = scipy.sparse.random_array((n_rows, 3000), density=0.01, format="csr", rng=rng)
    return scipy.sparse.hstack([x, np.ones((n_rows, 1))], format="csr") / 3


def lift(x, gamma, coef0):
    return np.hstack([gamma**0.5 * x, np.full((len(x), int(coef0 > 0)), coef0**0.5)])


def rms_error(estimator, x_fit, x, seeds=12):
    exact = polynomial_kernel(x, degree=estimator.degree, gamma=1, coef0=estimator.coef0)
    features = (estimator.set_params(random_state=seed).fit(x_fit).transform(x) for seed in range(seeds))
    return np.sqrt(np.mean([np.sum((z @ z.T - exact) ** 2) for z in features])) / np.linalg.norm(exact)


@pytest.mark.parametrize("method", METHODS[2:])
@pytest.mark.parametrize(("degree", "coef0"), [(1, 2.0), (3, 0.0), (3, 0.5)])
def test_plain_methods_sketch_the_lifted_rows(backend, method, degree, coef0, digits):
    x = digits[0][:5].astype("f4")
    model = fit(backend.put(x), degree=degree, gamma=0.7, coef0=coef0, n_components=51, method=method)
    assert_close(backend.run(model.transform, x), apply(model.map_.sketch, *[lift(x, 0.7, coef0)] * degree))


def series_by_terms(model, x):
    """Σ_k w_k s_1 … s_k, each term from a sketch of k factors, with no use of Horner's rule."""
    own, p = model.map_, model.degree
    lifted = lift(x, model.gamma, model.coef0)
    along = (lifted @ own.direction)[:, None]
    rest, sketch = lifted - along * own.direction, own.sketch
    weights = [math.comb(p, k) ** 0.5 * along ** (p - k) for k in range(p + 1)]

    def power(rows, k):
        return apply(sketch.from_tables(sketch.dims[:k], sketch.m, sketch.tables, None, sketch.options), *[rows] * k)

    sketched, planar = sum(weights[k] * power(rest, k) for k in range(1 + own.linear, p + 1)), []
    for k in range(p + 1 - own.planar, p + 1):
        normal = np.eye(1, len(own.direction), len(own.direction) - 1) - own.direction[-1] * own.direction
        normal /= np.linalg.norm(normal)
        planar.append(weights[k] * (lifted @ normal.T) ** k)
        sketched -= planar[-1] * power(normal, k)
    spare = own.m - own.planar - sketch.m
    exact = weights[0] * own.direction + weights[1] * rest if own.linear else weights[0].repeat(spare, 1) / spare**0.5
    return np.hstack([sketched, exact, *planar])


@pytest.mark.parametrize(
    ("degree", "coef0", "m", "linear"), [(2, 0, 100, False), (3, 1, 301, True), (3, 2, 90, False), (4, 0, 512, True)]
)
def test_the_series_is_the_sum_of_its_terms(backend, degree, coef0, m, linear, digits):
    x = digits[0][:9].astype("f4")
    model = fit(backend.put(x), degree=degree, gamma=0.7, coef0=coef0, n_components=m, method="series")
    assert model.map_.linear == linear
    assert_close(backend.run(model.transform, x), series_by_terms(model, x.astype(float)))


@pytest.mark.parametrize(("d", "degree", "m"), [(8000, 4, 40), (33_000, 2, 40), (9000, 2, 36_100)])
def test_the_series_of_rows_that_take_several_passes(each_device, d, degree, m, rng):
    x = ((rng.normal(size=(2, d)) + 2) / (5 * d) ** 0.5).astype("f4")
    model = fit(x, degree=degree, coef0=1, n_components=m, method="series")
    with gs.config_context(kernels="reference"):
        expected = model.transform(x.astype(float))
    assert_close(each_device.run(model.transform, x), expected)


@pytest.mark.parametrize("coef0", [0, 1])
def test_wide_sparse_data_takes_the_series_over_count_sketches(each_device, coef0, rng):
    x = wide_sparse(rng, 6)
    model = fit(each_device.put(x), degree=2, coef0=coef0, n_components=128)
    assert model.method_ == "series" and isinstance(model.map_.sketch, gs.TensorSketch)
    assert_close(each_device.run(model.transform, x), series_by_terms(model, x.toarray()))


@pytest.mark.parametrize(("d", "degree", "coef0"), [(1, 5, 0), (4, 3, 0.5), (20, 2, 1), (30, 1, 0), (2, 16, 1)])
def test_the_exact_map_when_it_fits(backend, d, degree, coef0, rng):
    x = rng.normal(size=(11, d))
    m = math.comb(d + (coef0 > 0) + degree - 1, degree)
    model = fit(x, degree=degree, gamma=0.3, coef0=coef0, n_components=m + 3)
    z = backend.run(model.transform, x)
    assert model.method_ == "exact" and z.shape == (11, m + 3)
    assert_close(z @ z.T, polynomial_kernel(x, degree=degree, gamma=0.3, coef0=coef0))
    assert m == 1 or fit(x, degree=degree, coef0=coef0, n_components=m - 1).method_ != "exact"


def test_high_degrees_of_scattered_data_recurse(rng):
    assert fit(rng.normal(size=(200, 50)), degree=8).method_ == "recursive"


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("data", ["digits", "sparse"])
def test_storage_and_device_change_nothing(each_device, method, data, digits, rng):
    sparse = scipy.sparse.csr_array(digits[0][:6]) if data == "digits" else wide_sparse(rng, 4)
    settings = {"degree": 3, "coef0": 1, "gamma": 0.5, "n_components": 64, "method": method}
    expected = fit(sparse.toarray(), **settings).transform(sparse.toarray())
    model = fit(each_device.put(sparse), **settings)
    for x in (sparse, sparse.toarray()):
        assert_close(each_device.run(model.transform, x), expected)


@pytest.mark.parametrize("m", [1, 2, 3, 7, 8, 9, 100])
@pytest.mark.parametrize("data", ["digits", "sparse"])
def test_exactly_n_components_columns(m, data, digits, rng):
    x = digits[0][:20] if data == "digits" else wide_sparse(rng)
    z = fit(x, degree=3, n_components=m).transform(x)
    assert z.shape == (x.shape[0], m) and np.isfinite(z).all()


@pytest.mark.parametrize(
    "x_fit",
    [np.ones((1, 12)), np.zeros((5, 12)), np.vstack([np.eye(12), -np.eye(12)]), 1e30 * np.eye(12)[:3]],
    ids=["one row", "zeros", "zero mean", "huge"],
)
@pytest.mark.parametrize(("m", "coef0"), [(21, 0), (64, 0), (31, 1), (64, 1)])
def test_unbiased_on_data_unlike_that_at_fit(x_fit, m, coef0, rng):
    x = np.vstack([rng.normal(size=(3, 12)) / 4, np.zeros(12)])
    models = (
        fit(x_fit, degree=3, coef0=coef0, n_components=m, method="series", random_state=seed) for seed in range(300)
    )
    errors = np.array([(z := model.transform(x)) @ z.T for model in models]) - (x @ x.T + coef0) ** 3
    assert (np.abs(errors.mean(0)) <= 4.5 * errors.std(0) / 300**0.5 + 1e-12).all()


@pytest.mark.parametrize(("degree", "coef0", "gain"), [(2, 0, 8), (4, 1, 8), (8, 0, 2), (16, 1, 2)])
def test_more_accurate_than_scikit_learn(degree, coef0, gain, digits):
    x, settings = digits[0][:200], {"degree": degree, "coef0": coef0, "n_components": 1024}
    assert gain * rms_error(gs.PolynomialSketch(**settings), x, x) < rms_error(PolynomialCountSketch(**settings), x, x)


@pytest.mark.parametrize("change", [-1, 0.1, 0.01, 10])
def test_no_worse_than_scikit_learn_once_the_data_is_rescaled(change, digits):
    x, settings = digits[0][:100], {"degree": 4, "coef0": 1, "n_components": 1024}
    ours, theirs = (
        rms_error(own(**settings), x, change * x, 30) for own in (gs.PolynomialSketch, PolynomialCountSketch)
    )
    assert ours < 1.2 * theirs


def test_outliers_at_fit_do_not_turn_the_direction(digits):
    x = digits[0][:200]
    spoiled, model = np.vstack([x, -1e6 * np.eye(64)[:2]]), gs.PolynomialSketch(n_components=512)
    assert rms_error(model, spoiled, x) < 1.3 * rms_error(model, x, x)


def test_kernel_error_is_the_relative_error_of_the_kernel_matrix(backend, digits):
    x = digits[0][:30]
    model = fit(x, degree=3, gamma=2, coef0=1, n_components=64)
    z, exact = model.transform(x), polynomial_kernel(x, degree=3, gamma=2, coef0=1)
    assert model.kernel_error(backend.put(x)) == pytest.approx(np.linalg.norm(z @ z.T - exact) / np.linalg.norm(exact))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("d", [5, 64])
def test_features_are_at_least_float32(backend, dtype, d, digits):
    x = digits[0][:4, -d:].astype(dtype)
    model = fit(backend.put(x), n_components=300)
    z = backend.run(model.transform, x)
    assert z.dtype == ("f8" if dtype == "f8" else "f4")
    assert_close(z, model.transform(x.astype(float)))
