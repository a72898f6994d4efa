"""Random shapes, strides and types, against explicit matrices."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.truth import FAMILIES, FLOATS, apply, assert_close

makers = st.sampled_from(sorted(FAMILIES))
all_dims = st.lists(st.integers(1, 70), min_size=1, max_size=4)
batches = st.lists(st.integers(1, 4), max_size=3)


@given(makers, all_dims, st.integers(1, 300), batches, st.sampled_from(FLOATS), st.integers(1, 3), st.integers(0, 99))
def test_any_call(each_kernel, name, dims, m, batch, dtype, step, seed):
    rng = np.random.default_rng(seed)
    sketch, axis = FAMILIES[name](dims, m, seed), seed % (len(batch) + 1)
    spaced = [(rng.normal(size=(*batch, d * step)) / d**0.5).astype(dtype) for d in dims]
    index = (*[slice(None)] * axis, slice(None, None, step))
    inputs = [each_kernel.put(np.moveaxis(x, -1, axis).copy())[index] for x in spaced]
    got = np.moveaxis(each_kernel.get(sketch(*inputs, axis=axis)), axis, -1)
    assert_close(got, apply(sketch, *(x[..., ::step] for x in spaced)), slack=8 if m < 4 else 2)


@given(makers, all_dims, st.integers(4, 300), st.floats(-9, 9), st.integers(0, 99))
def test_linear_in_each_factor(name, dims, m, scale, seed):
    rng = np.random.default_rng(seed)
    sketch, slot = FAMILIES[name](dims, m, seed), seed % len(dims)
    inputs, other = [rng.normal(size=d) for d in dims], rng.normal(size=dims[slot])

    def with_slot(x):
        return sketch(*inputs[:slot], x, *inputs[slot + 1 :])

    assert_close(with_slot(scale * inputs[slot] + other), scale * sketch(*inputs) + with_slot(other), slack=8)
