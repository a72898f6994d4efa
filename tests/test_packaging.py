"""A wheel and a git URL both install, and run outside the checkout, read-only."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests import ROOT

pytestmark = pytest.mark.tooling


def pip(*words):
    subprocess.run(
        [sys.executable, "-m", "pip", *words, "-q", "--no-deps", "--no-index", "--no-build-isolation"], check=True
    )


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installs_and_runs(source, tmp_path):
    copy, site = tmp_path / "source", tmp_path / "site"
    for name in ("gpusketch", "kernels"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        pip("wheel", copy, "-w", tmp_path)
    else:
        for words in (
            ["init", "-q"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test", "commit", "-qm", "Test"],
        ):
            subprocess.run(["git", *words], cwd=copy, check=True)
    pip(
        "install",
        "--no-compile",
        "--target",
        site,
        next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{copy.as_uri()}",
    )
    for name in ("gpusketch/py.typed", "gpusketch_kernels/cuda/fwht.cu", "gpusketch_kernels/cuda/matrix.cuh"):
        assert (site / name).exists()

    # Files where caches would go stop even root from writing there. The wheel may use the user's cache, and git none.
    (site / "gpusketch_kernels" / "cpu" / "__pycache__").touch()
    cache = tmp_path / "cache"
    cache.mkdir() if source == "wheel" else cache.touch()
    np.save(tmp_path / "x.npy", np.array([[3.0, 4.0]]))
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(cache)}
    command = [site / "bin" / "gpusketch", "features", "x.npy", "-o", "z.npy", "--device", "cpu"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert np.sum(np.load(tmp_path / "z.npy") ** 2) == pytest.approx(25**2)
    assert bool(list(cache.rglob("*.nbi"))) == (source == "wheel")
