"""`fwht` and the SRHT family, at every size where a kernel changes shape."""

import numpy as np
import pytest
import scipy.linalg

import gpusketch as gs
from tests.truth import FLOATS, apply, assert_close, normal


def hadamard_transform(x):
    x, length = x.astype(float), x.shape[-1]
    for low in range(0, length.bit_length() - 1, 8):
        size = min(256, length >> low)
        x = (scipy.linalg.hadamard(size) @ x.reshape(-1, size, 1 << low)).reshape(x.shape)
    return x / length**0.5


@pytest.mark.parametrize("log_length", range(18))
def test_fwht_of_every_length(each_device, log_length, rng):
    x = normal(rng, (3 if log_length < 14 else 1, 1 << log_length))
    assert_close(each_device.run(gs.fwht, x), hadamard_transform(x))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("length", [4, 256, 2048, 1 << 16])
def test_fwht_in_every_type(each_device, dtype, length, rng):
    x = normal(rng, (2, length), dtype)
    assert_close(each_device.run(gs.fwht, x), hadamard_transform(x))


def test_fwht_along_an_axis(backend, rng):
    x = normal(rng, (16, 5))
    assert_close(backend.run(gs.fwht, x, axis=0), scipy.linalg.hadamard(16) @ x / 4)


def test_fwht_of_a_row_that_threads_share(rng):
    x = normal(rng, 1 << 20)
    assert_close(gs.fwht(x), hadamard_transform(x))


@pytest.mark.parametrize("signs", ["real", "complex"])
@pytest.mark.parametrize(("d", "m"), [(1, 1), (2, 7), (3, 2), (100, 1000), (784, 300), (1025, 4100), (5000, 64)])
def test_odd_sizes(each_kernel, signs, d, m, rng):
    sketch, x = gs.TensorSRHT((d, d), m, 0, signs=signs), normal(rng, (3, d))
    assert_close(each_kernel.run(sketch, x, x), apply(sketch, x, x))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("dims", [(256, 256), (1024, 100, 512), (2048,)], ids=str)
def test_distinct_inputs_in_every_type(each_kernel, dtype, dims, rng):
    sketch, inputs = gs.TensorSRHT(dims, 520, 0), [normal(rng, (5, d), dtype) for d in dims]
    assert_close(each_kernel.run(sketch, *inputs), apply(sketch, *inputs))


@pytest.mark.parametrize(
    ("dims", "m", "signs"),
    [
        ((8192,) * 4, 41, "complex"),  # factors that do not fit together
        ((40_000,), 40, "real"),  # segments that the sampling adds up
        ((20_000, 10, 33_000), 31, "complex"),
        ((4,) * 70, 8, "real"),  # more inputs than a launch has parameters for
    ],
    ids=["passes", "long", "mixed", "many"],
)
def test_more_than_shared_memory_holds(each_device, dims, m, signs, rng):
    sketch, inputs = gs.TensorSRHT(dims, m, 0, signs=signs), [normal(rng, (2, d)) for d in dims]
    assert_close(each_device.run(sketch, *inputs), apply(sketch, *inputs), slack=2)


@pytest.mark.parametrize("length", [8, 1024, 1 << 16])
def test_all_rows_make_a_rotation(each_device, length, rng):
    sketch, x = gs.SRHT(length, length, 0), normal(rng, (1, length))
    expected = hadamard_transform(x * sketch.tables["signs_0"])[:, sketch.tables["rows_0"]]
    assert sorted(sketch.tables["rows_0"]) == list(range(length))
    assert_close(each_device.run(sketch, x), expected)
    assert_close(each_device.run(sketch.adjoint, expected.astype("f4")), x)


def _widest_row(backend, rng):
    sketch, x = gs.SRHT(1 << 24, 3, 0), normal(rng, 1 << 24)
    expected = hadamard_transform(x * sketch.tables["signs_0"][0])[sketch.tables["rows_0"]] * 2**12 / 3**0.5
    with gs.config_context(check="never"):
        assert_close(backend.run(sketch, x), expected, slack=4)


def test_widest_row_on_the_cpu(rng):
    from tests.backends import BACKENDS

    _widest_row(BACKENDS["numpy"], rng)


@pytest.mark.hardware
def test_widest_row_on_a_gpu(cuda, rng):
    _widest_row(cuda, rng)


def test_8193_rows(each_kernel, rng):
    sketch, x = gs.SRHT(3, 4, 0), normal(rng, (8193, 3))
    assert_close(each_kernel.run(sketch, x), apply(sketch, x))


def test_16_bit_input_accumulates_in_float32(each_kernel):
    sketch = gs.SRHT(4096, 4096, 0)
    x = (500.0 * sketch.tables["signs_0"]).astype(np.float16)  # the plain sum, 2e6, is past float16's range
    assert each_kernel.run(sketch, x).max() == 32000
