"""Finding a GPU by name."""

import re

from gpusketch_kernels.gpu import Gpu, gpu

INSTALL_HINT = "install gpusketch with its cuda13 or cuda12 extra, whichever `nvidia-smi` reports"


class NoGpuError(RuntimeError):
    """A GPU was asked for, and none can be used."""


def require_gpu(name: str = "cuda") -> Gpu:
    """The GPU called "cuda" (the current one) or "cuda:N"."""
    match = re.fullmatch(r"cuda(?::(\d+))?", str(name))
    if not match:
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', got {name!r}")
    try:
        import cupy
    except ImportError as error:
        raise NoGpuError(f"a GPU needs CuPy, which cannot be imported: {INSTALL_HINT}") from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise NoGpuError(f"CuPy finds no GPU ({error}): install an NVIDIA driver, then {INSTALL_HINT}") from error
    index = int(match[1]) if match[1] else cupy.cuda.runtime.getDevice()
    if index >= count:
        raise NoGpuError(f"there is no {name}: CuPy finds {count} GPU(s)")
    return gpu(index)


def gpu_for_host_data(name: str | None) -> Gpu | None:
    """What an estimator's `device` asks for."""
    return None if name is None or name == "cpu" else require_gpu(name)


def available_gpus() -> list[Gpu]:
    try:
        count = require_gpu().xp.cuda.runtime.getDeviceCount()
    except NoGpuError:
        return []
    return [gpu(index) for index in range(count)]
