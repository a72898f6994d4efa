import importlib.util
import sys
from pathlib import Path

import pytest

from gpusketch_kernels.cuda import kernel
from gpusketch_kernels.gpu import gpu


@pytest.fixture
def plant_in_cuda(monkeypatch):
    def plant(file, right, wrong):
        read = kernel.read_source
        assert right in read(file)
        monkeypatch.setattr(
            kernel, "read_source", lambda name: read(name).replace(right, wrong if name == file else right)
        )
        monkeypatch.setattr(gpu(0), "_launchers", {})

    return plant


@pytest.fixture
def plant_in_triton(monkeypatch, tmp_path):
    def plant(module, right, wrong):
        name = f"gpusketch_kernels.triton.{module}"
        source = Path(importlib.util.find_spec(name).origin).read_text(encoding="utf-8")
        assert right in source
        (tmp_path / "faulty.py").write_text(source.replace(right, wrong), encoding="utf-8")
        spec = importlib.util.spec_from_file_location(name, tmp_path / "faulty.py")
        monkeypatch.setitem(sys.modules, name, importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules[name])

    return plant
