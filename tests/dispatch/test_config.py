from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpusketch as gs
from gpusketch.dispatch.config import current_config


def test_contexts_nest_and_unwind():
    with gs.config_context(kernels="reference"):
        with pytest.raises(KeyError), gs.config_context(check="never"):
            assert current_config() == ("reference", "never")
            raise KeyError
        assert current_config() == ("reference", "first")
    assert current_config() == ("auto", "first")


def test_other_threads_see_set_config_but_not_a_context():
    gs.set_config(check="always")
    try:
        with gs.config_context(kernels="cuda"), ThreadPoolExecutor() as pool:
            assert pool.submit(current_config).result() == ("auto", "always")
    finally:
        gs.set_config(check="first")


@pytest.mark.parametrize("change", [gs.set_config, gs.config_context])
def test_unknown_values(change):
    with pytest.raises(ValueError, match="kernels must be one of 'auto', 'cuda', 'triton', 'reference', got 'gpu'"):
        change(kernels="gpu")


def test_a_preference_picks_the_kernel_and_moves_no_data(each_kernel):
    sketch, x = gs.SRHT(300, 64), np.ones((5, 300), "f4")
    wanted = {"numpy": "numba hadamard_product", "cuda": "hadamard_product<float", "triton": "triton hadamard_product"}
    assert wanted[each_kernel.name] in repr(gs.explain(sketch, each_kernel.put(x)))
    assert "on cpu" in repr(gs.explain(sketch, x))


def test_explain_counts_a_shared_input_once(each_kernel):
    sketch, x, y = gs.TensorSRHT((100, 100), 64), *(each_kernel.put(np.ones((5, 100), "f4")) for _ in range(2))
    assert gs.explain(sketch, x, x).bytes_moved == 5 * 4 * (100 + 64)
    assert gs.explain(sketch, x, y).bytes_moved == 5 * 4 * (200 + 64)
