"""Calls from many threads, and after a fork."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.truth import FAMILIES, apply, assert_close, normal


@pytest.mark.parametrize("name", ["srht-complex", "tensor-sketch"])
def test_threads_share_one_fresh_sketch(each_device, name, rng):
    sketch, n_rows = FAMILIES[name]((200, 200), 512), 4 if each_device.on_gpu else 1500
    inputs = [normal(rng, (n_rows, 200)) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: each_device.run(sketch, x, x), inputs))
    for x, result in zip(inputs, results, strict=True):
        assert_close(result, apply(sketch, x, x))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own(rng):
    sketch, x = FAMILIES["srht-real"]((200, 200), 1024), normal(rng, (2000, 200))
    expected = sketch(x, x)
    child = multiprocessing.get_context("fork").Process(target=lambda: np.testing.assert_equal(sketch(x, x), expected))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
