"""Sparse input, in every format and state of tidiness."""

import numpy as np
import pytest
import scipy.sparse as sp

import gpusketch as gs
from tests.truth import FAMILIES, apply, assert_close, matrix_of, normal

every_family = pytest.mark.parametrize("make", FAMILIES.values(), ids=FAMILIES)


def untidy(rng, shape=(7, 30), dtype="f4", index="i4"):
    """Unsorted, with repeated columns, stored zeros, an empty row, and a row longer than a warp."""
    lengths = np.array([0, 70, *rng.integers(1, 9, shape[0] - 2)])
    values = (rng.normal(size=lengths.sum()) * rng.integers(0, 4, lengths.sum())).astype(dtype)
    matrix = sp.csr_array((values, rng.integers(0, shape[1], len(values)), np.cumsum([0, *lengths])), shape)
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    return matrix


@every_family
@pytest.mark.parametrize("factors", [1, 2, 3])
def test_untidy_rows(each_kernel, make, factors, rng):
    sketch, x = make((30,) * factors, 45), untidy(rng)
    before = x.data.copy(), x.indices.copy()
    assert_close(each_kernel.run(sketch, *[x] * factors), apply(sketch, *[x] * factors))
    assert np.array_equal(x.data, before[0]) and np.array_equal(x.indices, before[1])


@pytest.mark.parametrize(
    "form", [sp.csr_array, sp.csc_array, sp.coo_array, sp.csr_matrix, sp.csc_matrix, sp.coo_matrix]
)
@pytest.mark.parametrize(("dtype", "index"), [("f4", "i8"), ("f8", "i4")])
def test_every_format_along_either_axis(each_device, form, dtype, index, rng):
    x = form(untidy(rng, dtype=dtype, index=index))
    rows, columns = gs.TensorSketch((30, 30), 64, 0), gs.CountSketch(7, 3, 0)
    assert_close(each_device.run(rows, x, x), apply(rows, x, x))
    assert_close(each_device.run(columns, x, axis=0), matrix_of(columns) @ x.toarray())


@pytest.mark.parametrize("form", [sp.lil_array, sp.dok_array, sp.dia_array, sp.bsr_array])
def test_scipys_other_formats_and_types(form, rng):
    sketch, x = gs.TensorSketch((30, 30), 64, 0), form(untidy(rng, dtype="i2"))
    assert_close(sketch(x, x), apply(sketch, x, x))


def test_a_sparse_vector(rng):
    sketch, x = gs.SRHT(30, 8, 0), sp.coo_array(normal(rng, 30))
    assert_close(sketch(x), apply(sketch, x))


@every_family
def test_sparse_beside_dense(each_device, make, small_workspace, rng):
    sketch, x, y = make((30, 5), 300), untidy(rng), normal(rng, (7, 5))
    assert_close(each_device.run(sketch, x, y), apply(sketch, x, y))


@every_family
@pytest.mark.parametrize("factors", [1, 2])
def test_summed(each_device, make, factors, rng):
    sketch, inputs, weights = make((30,) * factors, 20), [untidy(rng)] * factors, normal(rng, 7)
    got = each_device.run(sketch.summed, *inputs, weights=each_device.put(weights))
    assert_close(got, weights @ apply(sketch, *inputs))


def test_no_entries(each_device):
    x = sp.csr_array((3, 10), dtype="f4")
    for sketch in (gs.TensorSketch((10, 10), 8), gs.TensorSRHT((10, 10), 8)):
        assert_close(each_device.run(sketch, x, x), np.zeros((3, 8)))


def test_a_matrix_that_could_never_be_dense(rng):
    n_rows, d = 100_000, 2_000_000
    columns = rng.integers(0, d, n_rows)
    x = sp.csr_array((np.full(n_rows, 3, "f4"), columns, np.arange(n_rows + 1)), (n_rows, d))
    sketch = gs.TensorSketch((d, d), 16, 0)
    tables, expected = sketch.tables, np.zeros((n_rows, 16))
    buckets = (tables["buckets_0"][columns] + tables["buckets_1"][columns]) % 16
    expected[np.arange(n_rows), buckets] = 9 * tables["signs_0"][columns] * tables["signs_1"][columns]
    assert_close(sketch(x, x), expected)
