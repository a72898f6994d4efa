"""One body of tests for every backend. GPU backends are real if there is a GPU, and emulated otherwise."""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from gpusketch.dispatch import proofs
from tests import ROOT, backends, emulator

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, suppress_health_check=HealthCheck)
settings.load_profile("quick")
emulator.install_unless_gpu()


def pytest_runtest_setup(item):
    if item.get_closest_marker("emulator") and not emulator.is_installed():
        pytest.skip("needs the emulator")
    if item.get_closest_marker("hardware") and emulator.is_installed():
        pytest.skip("needs a GPU")


def _backend_fixture(*names):
    @pytest.fixture(params=names)
    def fixture(request):
        with backends.using(request.param) as chosen:
            yield chosen

    return fixture


backend = _backend_fixture("numpy", "torch", "cuda", "triton", "torch-cuda")
each_kernel = _backend_fixture("numpy", "cuda", "triton")
each_device = _backend_fixture("numpy", "cuda")
each_library = _backend_fixture("numpy", "torch", "cuda", "torch-cuda")
gpu_backend = _backend_fixture("cuda", "triton", "torch-cuda")
cuda = _backend_fixture("cuda")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def nothing_proven():
    proofs.proven.clear()


@pytest.fixture
def small_workspace(monkeypatch):
    """Makes small inputs take several tiles."""
    for device in ("cpu.device.Cpu", "gpu.Gpu"):
        monkeypatch.setattr(f"gpusketch_kernels.{device}.workspace_bytes", 4096)


@pytest.fixture(scope="session")
def digits():
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    return X / np.linalg.norm(X, axis=1, keepdims=True), y


@pytest.fixture(scope="session")
def project_environment():
    """For a child process that imports this checkout."""
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "kernels"), os.getenv("PYTHONPATH", "")])}


@pytest.fixture(autouse=True)
def docstring_examples_write_to_a_scratch_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))


def pytest_ignore_collect(collection_path):
    """The compile lane replaces CuPy when it is imported, so it runs in a process of its own."""
    return collection_path == ROOT / "tests" / "lane" or None
