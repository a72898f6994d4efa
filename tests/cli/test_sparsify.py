import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import gpusketch as gs


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("output", ["out.mtx", "out.mtx.gz", "out.npz"])
@pytest.mark.parametrize("source", ["in.mtx", "in.csv"])
def test_writes_what_the_function_gives(command, device, output, source, rng):
    a = rng.normal(size=(20, 30)) * (1j if source == "in.mtx" else 1)
    scipy.io.mmwrite(source, scipy.sparse.coo_array(a)) if source == "in.mtx" else np.savetxt(source, a, delimiter=",")
    assert command("sparsify", source, "--density 0.2 -o", output, "--device", device).status == 0
    written = scipy.sparse.load_npz(output) if output == "out.npz" else scipy.io.mmread(output)
    np.testing.assert_allclose(written.toarray(), gs.sparsify(a, density=0.2, seed=0).toarray(), rtol=1e-12)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-o out.mtx", "exactly one of --density"),
        ("-o out.csv --draws 4", ".mtx or .npz"),
        ("-o in.npz --draws 4", "overwrite the input"),
    ],
)
def test_mistakes(command, words, message):
    np.savez("in.npz", np.ones((2, 2)))
    assert message in command("sparsify in.npz", words).error


def test_a_small_matrix_loads_neither_numba_nor_cupy(tmp_path, project_environment, rng):
    np.save(tmp_path / "in.npy", rng.normal(size=(300, 200)).T)
    words = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "gpusketch",
        "sparsify",
        "in.npy",
        "--density=0.1",
        "-o",
        "out.npz",
    ]
    run = subprocess.run(words, cwd=tmp_path, env=project_environment, capture_output=True, text=True, check=True)
    assert "cpu, NumPy" in run.stdout and not re.search(r"\| +(numba|cupy)$", run.stderr, re.MULTILINE)
