"""`RBFSketch`, against explicit matrices and scikit-learn's kernel."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from sklearn.kernel_approximation import RBFSampler
from sklearn.metrics.pairwise import rbf_kernel

import gpusketch as gs
from tests.truth import FLOATS, assert_close


def rms_error(estimator, x_fit, x, seeds=12):
    exact = rbf_kernel(x, gamma=estimator.gamma)
    features = (estimator.set_params(random_state=seed).fit(x_fit).transform(x) for seed in range(seeds))
    return np.sqrt(np.mean([np.sum((z @ z.T - exact) ** 2) for z in features])) / np.linalg.norm(exact)


@pytest.mark.parametrize(("d", "m"), [(2, 1), (2, 6), (2, 301), (64, 1024), (100, 77), (700, 2500)])
def test_equals_the_formula(backend, d, m, rng):
    x = (rng.normal(size=(5, d)) + 3).astype("f4")
    model = gs.RBFSketch(0.3 / d, m, 0).fit(backend.put(x))
    own, centred = model.map_.tables, x - model.map_.tables.centre
    rotation = scipy.linalg.hadamard(own.signs.shape[2]) / own.signs.shape[2] ** 0.5
    w = np.vstack([((rotation * c) @ (rotation * b) @ (rotation * a))[:, :d] for a, b, c in own.signs])
    t, e = centred @ w[: len(own.lengths)].T * own.lengths, np.exp(-model.gamma * (centred**2).sum(1, keepdims=True))
    waves = np.stack([np.cos(t) - e * (own.m < m), np.sin(t) - e * t * model.map_.linear], axis=2).reshape(5, -1)
    waves = np.hstack([waves[:, : own.m - 1], waves[:, own.m - 1 :].sum(1, keepdims=True)]) / t.shape[1] ** 0.5
    expected = np.hstack([waves, (2 * model.gamma) ** 0.5 * e * centred[:, : d * model.map_.linear], e])[:, :m]
    assert_close(backend.run(model.transform, x), expected)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("d", [300, 17_000])
def test_every_type_and_long_rows(each_device, dtype, d, rng):
    x = rng.normal(size=(2, d)).astype(dtype)
    model = gs.RBFSketch(n_components=41, random_state=0).fit(x)
    with gs.config_context(kernels="reference"):
        expected = model.transform(x.astype(float))
    assert_close(each_device.run(model.transform, x), expected)


@pytest.mark.parametrize(("d", "m"), [(1, 5), (2, 64), (2, 257), (30, 512)])
def test_unbiased_near_and_far(d, m, rng):
    near = rng.normal(size=(4, d))
    x = np.vstack([near, near + 1.5, near + 100])
    models = (gs.RBFSketch(0.4 / d, m, seed).fit(near) for seed in range(400))
    errors = np.array([(z := model.transform(x)) @ z.T for model in models]) - rbf_kernel(x, gamma=0.4 / d)
    assert (np.abs(errors.mean(0)) <= 4.5 * errors.std(0) / 400**0.5 + 0.004).all()


@pytest.mark.parametrize(("t", "shift", "gain"), [(0.5, 0, 4), (1, 0, 2), (4, 0, 0.95), (1, 50, 0.85)])
def test_error_beside_scikit_learns(t, shift, gain, digits):
    x = digits[0][:200]
    settings = {"gamma": t / (2 * x.var(axis=0).sum()), "n_components": 2048}
    assert gain * rms_error(gs.RBFSketch(**settings), x, x + shift) < rms_error(RBFSampler(**settings), x, x + shift)


@pytest.mark.parametrize("change", [lambda x: x, lambda x: x + 1e4, lambda x: 0 * x + 7, scipy.sparse.csr_array])
def test_scale_means_what_it_does_in_scikit_learn(each_device, change, digits):
    x = change(digits[0][:40])
    assert gs.RBFSketch().fit(each_device.put(x)).gamma_ == pytest.approx(RBFSampler(gamma="scale").fit(x)._gamma)


def test_sparse_gives_the_features_of_dense(each_device, digits):
    x = digits[0][:7]
    sparse = scipy.sparse.csr_array(x)
    model = gs.RBFSketch(0.5, 600, 0).fit(each_device.put(sparse))
    assert_close(each_device.run(model.transform, sparse), gs.RBFSketch(0.5, 600, 0).fit_transform(x))


def test_kernel_error(digits):
    x = digits[0][:50]
    model = gs.RBFSketch(2.0, 100, 0).fit(x)
    z, exact = model.transform(x), rbf_kernel(x, gamma=2)
    assert model.kernel_error(x) == pytest.approx(np.linalg.norm(z @ z.T - exact) / np.linalg.norm(exact))
