"""Random shapes, layouts, types and scales, against the exact products."""

import numpy as np
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import gpusketch as gs
from tests.truth import assert_close

STORES = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "strided": lambda x: x.repeat(2, axis=1)[:, ::2],
    "backwards": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "sparse": sp.csr_array,
}
sizes, stores, seeds = st.integers(1, 40), st.sampled_from(sorted(STORES)), st.integers(0, 99)
scales = st.sampled_from([("f4", 1), ("f4", 2.0**50), ("f4", 2.0**-50), ("f8", 1), ("f8", 2.0**480), ("f8", 2.0**-480)])


def drawn(seed, scale, *shapes):
    rng, (dtype, size) = np.random.default_rng(seed), scale
    return [(size * rng.normal(size=shape) * (rng.random(shape) < 0.8)).astype(dtype) for shape in shapes]


def dense(x):
    return x.toarray() if sp.issparse(x) else x


@given(sizes, sizes, sizes, stores, stores, scales, seeds)
def test_a_sample_of_every_term_is_the_product(each_device, r, n, c, left, right, scale, seed):
    a, b = drawn(seed, scale, (r, n), (n, c))
    got = each_device.run(gs.sampled_matmul, STORES[left](a), STORES[right](b), n_draws=10**12)
    assert_close(dense(got), a.astype(float) @ b)


@given(sizes, sizes, sizes, st.integers(1, 200), stores, stores, scales, seeds)
def test_top_inner_products(each_device, r, n, c, k, left, right, scale, seed):
    x, y = drawn(seed, scale, (r, n), (c, n))
    i, j, values = map(
        each_device.get, gs.top_inner_products(*map(each_device.put, (STORES[left](x), STORES[right](y))), k)
    )
    exact = x.astype(float) @ y.T
    tolerance = 100 * np.finfo(x.dtype).eps * np.abs(exact).max()
    np.testing.assert_allclose([values, exact[i, j]], [np.sort(exact, axis=None)[::-1][:k]] * 2, rtol=0, atol=tolerance)


@given(sizes, st.integers(1, 3), stores, scales, seeds)
def test_least_squares(each_device, n, targets, store, scale, seed):
    a, b = drawn(seed, scale, (20 * n + 9, n), (20 * n + 9, targets))
    expected = np.linalg.lstsq(a.astype(float) / scale[1], b.astype(float) / scale[1])[0]
    assert_close(each_device.run(gs.lstsq, STORES[store](a), b), expected)


@given(sizes, sizes, stores, scales, seeds)
def test_a_sample_depends_on_neither_storage_nor_scale(each_device, r, c, store, scale, seed):
    (a,), (plain,) = drawn(seed, scale, (r, c)), drawn(seed, (scale[0], 1), (r, c))
    got = each_device.run(gs.sparsify, STORES[store](a), density=0.3, seed=seed)
    assert_close(got.toarray(), scale[1] * gs.sparsify(plain, density=0.3, seed=seed).toarray().astype(float))
