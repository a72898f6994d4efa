"""On the CPU, order, type and the number of rows choose the kernel. Each choice gives the same sketch."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import gpusketch as gs
from tests.truth import FAMILIES, FLOATS, apply, assert_close, normal


def variants(operation, *inputs, **options):
    return " ".join(step.plan.variant for step in gs.explain(operation, *inputs, **options).steps)


@settings(max_examples=200)
@given(
    st.sampled_from(["srht-real", "srht-complex", "tensor-sketch", "rademacher"]),
    st.lists(st.sampled_from([1, 3, 8, 9, 64, 100, 257, 1000, 3000]), min_size=1, max_size=3),
    st.sampled_from([1, 7, 16, 50, 256, 301, 1030]),
    st.sampled_from([2, 7, 16, 17, 45]),
    st.sampled_from(FLOATS),
    st.sampled_from(["CC", "CF", "FC", "FF"]),
    st.booleans(),
)
def test_any_order_type_and_number_of_rows(name, dims, m, n_rows, dtype, orders, shared):
    rng, dims = np.random.default_rng(m), dims[:1] * len(dims) if shared else dims
    inputs = [(rng.normal(size=(n_rows, d)) / d**0.5).astype(dtype, order=orders[0]) for d in dims]
    inputs, sketch = inputs[:1] * len(dims) if shared else inputs, FAMILIES[name](dims, m)
    frame = np.full((n_rows + 2, m + 2), 9, dtype, order=orders[1])
    assert_close(sketch(*inputs, out=frame[1:-1, 1:-1]), apply(sketch, *inputs), slack=8 if m < 8 else 2)
    frame[1:-1, 1:-1] = 9
    assert (frame == 9).all()


@pytest.mark.parametrize(("d", "m"), [(5, 40), (64, 300), (63, 600), (256, 24), (700, 33)])
@pytest.mark.parametrize("coef0", [0, 1])
@pytest.mark.parametrize("method", ["series", "tensor_srht"])
def test_features_of_a_batch_are_those_of_its_rows(d, m, coef0, method, rng):
    x = normal(rng, (21, d)) + 1
    model = gs.PolynomialSketch(3, 1 / d, coef0, m, method, random_state=0).fit(x)
    assert_close(model.transform(x), np.vstack([model.transform(row[None].astype(float)) for row in x]))
    gs.testing.assert_matches_reference(model.transform, np.asfortranarray(x))


def test_lanes_need_rows():
    sketch, x = gs.SRHT(100, 64), np.ones((16, 100), "f4")
    assert "in_lanes" in variants(sketch, x) and "in_lanes" not in variants(sketch, x[:1])
    sketch = gs.TensorSketch((100, 100), 4096)
    assert "fused FFT" in variants(sketch, x, x) and "SciPy FFT" in variants(sketch, x[:1], x[:1])


@pytest.mark.parametrize("name", ["srht-real", "srht-complex", "tensor-sketch"])
def test_one_column_repeated_by_a_stride_of_zero(name, rng):
    x, sketch = np.broadcast_to(normal(rng, (20, 1)), (20, 70)), FAMILIES[name]((70,), 30)
    assert_close(sketch(x), apply(sketch, x))


@pytest.mark.parametrize("name", ["srht-real", "srht-complex"])
def test_a_long_row_in_blocks(name, rng):
    x, sketch = normal(rng, (16, 70_001)) + 3, FAMILIES[name]((70_001,), 20)
    assert "in_lanes" in variants(sketch, x)
    assert_close(sketch(x), apply(sketch, x))


@pytest.mark.parametrize("name", ["srht-real", "srht-complex"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_sparse_rows_with_and_without_a_transform(name, dtype, rng):
    x = normal(rng, (6, 5000), dtype) * (rng.random((6, 5000)) < np.array([[0, 0.001, 0.01, 0.5, 1, 0.002]]).T)
    sketch, rows = FAMILIES[name]((5000, 5000), 37), scipy.sparse.csr_array(x)
    assert_close(sketch(rows, rows), apply(sketch, x, x))
    assert_close(sketch(rows, x[::-1]), apply(sketch, x, x[::-1]))


@pytest.mark.parametrize("name", ["srht-real", "tensor-sketch"])
def test_sums_of_many_sparse_entries(each_device, name, rng):
    x, weights = scipy.sparse.random_array((300, 100), density=0.4, format="csr", rng=rng), rng.normal(size=300)
    single, pair = FAMILIES[name]((100,), 20), FAMILIES[name]((300, 100), 20)
    got = single.summed(each_device.put(x), weights=each_device.put(weights))
    assert_close(each_device.get(got), apply(single, weights @ x))
    assert_close(each_device.run(pair.apply_tensor, x), apply(pair, np.eye(300), x).sum(axis=0))


@pytest.mark.parametrize(
    ("shape", "m"), [((40_000, 30), 50), ((3000, 300), 2000), ((400, 5000), 7), ((50, 40), 50_000)]
)
@pytest.mark.parametrize("dtype", FLOATS[1:3], ids=str)
def test_tall_matrices_that_threads_share(shape, m, dtype, rng):
    tall, sketch = normal(rng, shape, dtype), gs.CountSketch(shape[0], m, 0)
    assert_close(sketch(tall, axis=0), apply(sketch, tall.T).T)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_gpu_turns_columns_on_the_way_in_and_out(gpu_backend, dtype, rng):
    tall, sketch = normal(rng, (70, 45), dtype), gs.SRHT(70, 33, 0)
    assert_close(gpu_backend.run(sketch, tall, axis=0), apply(sketch, tall.T).T)


def test_many_sparse_entries_that_add_up_do_not_drift():
    sketch = gs.SRHT(1 << 20, 16, 0)
    x = sketch.adjoint(np.eye(1, 16, dtype="f4") / 10) * (np.arange(1 << 20) < 16_000)
    assert sketch(scipy.sparse.csr_array(x))[0, 0] == pytest.approx(16_000 / 160, rel=4e-6)
