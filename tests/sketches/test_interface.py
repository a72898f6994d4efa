"""What every sketch does, on every backend, against explicit matrices."""

import copy
import pickle

import numpy as np
import pytest

import gpusketch as gs
from tests.truth import FAMILIES, FLOATS, apply, assert_close, kron_rows, matrix_of, normal

every_family = pytest.mark.parametrize("make", FAMILIES.values(), ids=FAMILIES)
three_families = pytest.mark.parametrize(
    "make", [FAMILIES[name] for name in ("srht-complex", "tensor-sketch", "rademacher")], ids=["srht", "hash", "dense"]
)


@every_family
@pytest.mark.parametrize(("dims", "m"), [((13,), 8), ((5, 12), 33), ((3, 7, 4), 50)])
def test_equals_its_matrix_times_the_kronecker_product(backend, make, dims, m, rng):
    sketch, inputs = make(dims, m), [normal(rng, (5, d)) for d in dims]
    assert_close(backend.run(sketch, *inputs), kron_rows(*[x.astype(float) for x in inputs]) @ matrix_of(sketch).T)


@every_family
@pytest.mark.parametrize(("dims", "m"), [((1,), 1), ((13,), 7), ((5, 12), 33), ((2, 3, 2, 3, 2), 10)])
def test_to_dense(make, dims, m):
    sketch = make(dims, m)
    assert sketch.to_dense().dtype == np.float64
    assert_close(sketch.to_dense(), matrix_of(sketch))


@three_families
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_keep_their_type(backend, make, dtype, rng):
    sketch, x, y = make((40, 24), 104), normal(rng, (3, 40), dtype), normal(rng, (3, 24), dtype)
    got = backend.run(sketch, x, y)
    assert got.dtype == dtype
    assert_close(got, apply(sketch, x, y))


@pytest.mark.parametrize(("given", "result"), [("?", "f4"), ("u1", "f4"), ("i2", "f4"), ("i4", "f8"), ("i8", "f8")])
def test_integers_give_floats_that_hold_them(backend, given, result, rng):
    sketch, x = gs.SRHT(20, 16, 0), rng.integers(0, 100, (4, 20)).astype(given)
    got = backend.run(sketch, x)
    assert got.dtype == result
    assert_close(got, apply(sketch, x))


@three_families
@pytest.mark.parametrize(("given", "asked"), [("f2", "f4"), ("f4", "f8"), ("f8", "f4"), ("f4", "f2")])
def test_dtype_option(each_kernel, make, given, asked, rng):
    sketch, x = make((16, 16), 40), normal(rng, (3, 16), given)
    got = each_kernel.run(sketch, x, x, dtype=asked)
    assert got.dtype == asked
    assert_close(got, apply(sketch, x, x))


def test_mixed_types_give_the_wider(backend, rng):
    sketch, x, y = gs.TensorSRHT((8, 9), 16, 0), normal(rng, (3, 8), "f2"), normal(rng, (3, 9), "f8")
    got = backend.run(sketch, x, y)
    assert got.dtype == np.float64
    assert_close(got, apply(sketch, x, y))


@three_families
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_axis_of_a_batch(backend, make, axis, rng):
    sketch, x, y = make((6, 10), 20), normal(rng, (2, 3, 6)), normal(rng, (2, 3, 10))
    moved = [np.ascontiguousarray(np.moveaxis(each, -1, axis)) for each in (x, y)]
    assert_close(backend.run(sketch, *moved, axis=axis), np.moveaxis(apply(sketch, x, y), -1, axis))


@every_family
def test_one_vector_and_no_rows(backend, make, rng):
    sketch, x = make((6, 6), 20), normal(rng, 6)
    assert_close(backend.run(sketch, x, x), apply(sketch, x, x))
    for batch in ((0,), (2, 0)):
        assert backend.run(sketch, *[np.empty((*batch, 6), "f4")] * 2).shape == (*batch, 20)


VIEWS = {
    "every other row": lambda a: a[:14:2, :12],
    "every other column": lambda a: a[:7, ::2],
    "misaligned": lambda a: a[1:8, 1:13],
    "transposed": lambda a: a.T[:7, :12],
}


@three_families
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_in_and_out(backend, make, view, rng):
    sketch, whole = make((12, 12), 12), normal(rng, (24, 24))
    x, canvas = view(backend.put(whole)), backend.put(np.zeros((24, 24), "f4"))
    out = view(canvas)
    assert sketch(x, x, out=out) is out
    expected = np.zeros((24, 24))
    view(expected)[...] = apply(sketch, view(whole), view(whole))
    assert_close(backend.get(canvas), expected)


@three_families
def test_odd_numpy_arrays(make, rng):
    sketch, x = make((12,), 9), normal(rng, (7, 12))
    unaligned = np.zeros(x.nbytes + 1, "u1")[1:].view("f4").reshape(x.shape)
    unaligned[...] = x
    read_only = np.broadcast_to(x[:1], x.shape)
    for odd in (x[::-1, ::-1], x.astype(">f4"), np.asfortranarray(x), unaligned, read_only, x.tolist()):
        assert_close(sketch(odd).astype("f4"), apply(sketch, odd))


@every_family
def test_tiles_give_the_same_result(each_device, make, small_workspace, rng):
    sketch, x = make((20, 20, 20), 64), rng.integers(-9, 9, (5, 20, 9)).astype("i2")
    expected = apply(sketch, *[x.swapaxes(1, 2)] * 3).swapaxes(1, 2)
    assert_close(each_device.run(sketch, x, x, x, axis=1), expected)


@every_family
@pytest.mark.parametrize("m", [31, 64])
def test_nan_spoils_its_own_row_only(each_kernel, make, m, rng):
    sketch, x = make((40, 40), m), normal(rng, (9, 40))
    expected = apply(sketch, x, x)
    x[2, 3], x[5, 0] = np.nan, np.inf
    got, clean = each_kernel.run(sketch, x, x), [0, 1, 3, 4, 6, 7, 8]
    assert np.isnan(got[2]).any() and not np.isfinite(got[5]).all()
    assert_close(got[clean], expected[clean])


@every_family
@pytest.mark.parametrize(("d", "m"), [(1, 3), (13, 7), (20, 100)])
def test_adjoint_is_the_transpose(backend, make, d, m, rng):
    sketch, z = make((d,), m), normal(rng, (4, m))
    assert_close(backend.run(sketch.adjoint, z), z @ matrix_of(sketch))
    assert_close(backend.run(sketch.adjoint, z.T.copy(), axis=0), matrix_of(sketch).T @ z.T)


@every_family
def test_calls_repeat_bit_for_bit(each_kernel, make, rng):
    x = normal(rng, (6, 200))
    first, second = (each_kernel.run(make((200, 200), 16), x, x) for _ in range(2))
    assert first.tobytes() == second.tobytes()


@every_family
def test_reference_kernels_give_the_same(each_device, make, rng):
    sketch, x, y = make((5, 9), 21), normal(rng, (4, 5)), normal(rng, (4, 9))
    with gs.config_context(kernels="reference"):
        assert_close(each_device.run(sketch, x, y), apply(sketch, x, y))


@every_family
def test_copies_are_the_same_immutable_map(make):
    sketch = make((3, 4, 5), 10, None)
    for other in (pickle.loads(pickle.dumps(sketch)), copy.deepcopy(sketch), make((3, 4, 5), 10, sketch.seed)):
        assert repr(other) == repr(sketch)
        np.testing.assert_array_equal(other.to_dense(), sketch.to_dense())
    assert make((3, 4, 5), 10, None).seed != sketch.seed
    assert not any(table.flags.writeable for table in sketch.tables.values())
    with pytest.raises(AttributeError, match="immutable"):
        sketch.m = 11


@pytest.mark.parametrize("node", ["tensor_srht", "tensor_sketch"])
def test_recursion_over_32_factors(each_kernel, node, rng):
    sketch = gs.RecursiveSketch((5, 8) * 16, 64, 0, node=node)
    inputs = [normal(rng, (2, d)) / np.float32(d**0.5) for d in sketch.dims]
    assert_close(each_kernel.run(sketch, *inputs), apply(sketch, *inputs), slack=4)


def test_face_split(backend, rng):
    a, b = normal(rng, (2, 4, 3)), normal(rng, (2, 4, 5))
    expected = [[np.kron(x, y) for x, y in zip(*pair, strict=True)] for pair in zip(a, b, strict=True)]
    assert_close(backend.run(gs.face_split, a, b), expected)


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_projection_over_several_tiles(each_kernel, dtype, rng):
    sketch, x, y = FAMILIES["gaussian"]((200, 72), 136), normal(rng, (1100, 200), dtype), normal(rng, (1100, 72), dtype)
    assert_close(each_kernel.run(sketch, x, y), apply(sketch, x, y))
