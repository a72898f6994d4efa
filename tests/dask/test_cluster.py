"""Two worker processes on loopback, one of which is killed midway."""

import os
import signal

import dask.array as da
import numpy as np
import pytest

import gpusketch as gs
from tests.truth import apply, assert_close, normal

distributed = pytest.importorskip("distributed")


def test_a_killed_worker_costs_only_time(tmp_path, digits, rng):
    def kill_once(chunk, marker, block_id=None):
        if block_id[0] == 5 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    sketch, tall, (x, y) = gs.SRHT(4000, 32, 0), normal(rng, (4000, 3)), digits
    model = gs.SketchedRidgeClassifier(gs.PolynomialSketch(n_components=64, random_state=0))
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": str(tmp_path),
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        doomed = da.from_array(tall, (256, 3)).map_blocks(kill_once, tmp_path / "killed", meta=tall[:0])
        assert_close(sketch(doomed, axis=0).compute(), apply(sketch, tall.T).T)
        coefficients = model.fit(da.from_array(x, (200, -1)), y).coef_
        sample = gs.sparsify(da.from_array(x, (500, -1)), 999, seed=0).compute()
    assert (tmp_path / "killed").exists()
    np.testing.assert_allclose(coefficients, model.fit(x, y).coef_, atol=1e-10)
    assert_close(sample.toarray(), gs.sparsify(x, 999, seed=0).toarray())
