"""What every fitted feature map does: refuse bad input, report overflow, and measure its own error."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from gpusketch.dispatch.operands import float_type
from gpusketch.features.rows import first_non_finite, moments_of, require_finite, spread_evenly, to_host
from gpusketch_kernels.cpu.device import CPU
from gpusketch_kernels.dtypes import accumulator
from gpusketch_kernels.gpu import Gpu
from gpusketch_kernels.plan import Array, Device, row_tiles
from gpusketch_kernels.sparse import SparseRows
from gpusketch_kernels.tables import MomentTables

STREAMED_BYTES = 256 << 20


@dataclass(frozen=True, eq=False)
class FeatureMap(ABC):
    """From `d` columns to `m`, so that inner products of the results approximate a kernel."""

    d: int
    m: int

    @property
    @abstractmethod
    def method(self) -> str: ...

    @abstractmethod
    def kernel(self, rows: Any) -> np.ndarray:
        """The exact kernel matrix of float64 rows on the host, dense or sparse."""

    @abstractmethod
    def _write(self, device: Device, x: Array, moments: Array, out: Array) -> None:
        """`moments` holds what `_moment_tables` asks for."""

    @abstractmethod
    def _log2_of_largest_value(self, squared_norm: float) -> float:
        """A bound on every value computed for a row with this second moment."""

    @cached_property
    def _moment_tables(self) -> MomentTables:
        return MomentTables(np.zeros(self.d))

    def _prepared(self, device: Device, x: Array, real: np.dtype) -> Array:
        return x

    def _workspace_values_per_row(self, x: Array) -> int:
        return 16

    def write(self, device: Device, x: Array, out: Array, first_row: int = 0) -> None:
        """Features of the rows `x`, dense or sparse. `first_row` numbers them in error messages."""
        real = accumulator(float_type(x.dtype), out.dtype)
        row_bytes = self._workspace_values_per_row(x) * real.itemsize
        with np.errstate(over="ignore", invalid="ignore"):
            for tile in row_tiles(x.shape[0], row_bytes, device.workspace_bytes):
                rows = self._prepared(device, x[tile], real)
                moments = moments_of(device, self._moment_tables, rows, real)
                self._write(device, rows, moments, out[tile])
                # The norms tell whether anything can be amiss, so that good data is not read again.
                if not self._log2_of_largest_value(float(moments[:, 1].max())) < _log2_of_range(out.dtype):
                    self._report_trouble(device, rows, out[tile], first_row + tile.start)

    def _report_trouble(self, device: Device, x: Array, out: Array, first_row: int) -> None:
        require_finite(device, x, first_row)
        if place := first_non_finite(device, out):
            remedy = "" if out.dtype == np.float64 else ", or use float64"
            raise ValueError(
                f"the features of row {first_row + place[0]} overflow {out.dtype}: scale X down, lower gamma{remedy}"
            )

    def write_on(self, gpu: Gpu | None, device: Device, x: Array, out: Array) -> None:
        """`write`, but arrays on the host go through `gpu`, a tile at a time."""
        if gpu is None or device is not CPU:
            self.write(device, x, out)
            return
        with gpu.activate():
            for tile in row_tiles(x.shape[0], (self.d + self.m) * out.itemsize, STREAMED_BYTES):
                features = gpu.empty(out[tile].shape, out.dtype)
                self.write(gpu, upload(gpu, x[tile]), features, tile.start)
                out[tile] = gpu.download(features)

    def kernel_error(self, device: Device, x: Array, n_samples: int) -> float:
        """``‖Z Zᵀ - K‖_F / ‖K‖_F`` on rows from all over `x`, in float64."""
        if not x.shape[0]:
            raise ValueError("measuring the kernel error needs at least one row")
        rows = to_host(device, x, spread_evenly(x.shape[0], n_samples))
        features = np.empty((rows.shape[0], self.m))
        self.write(
            CPU,
            rows if isinstance(rows, np.ndarray) else SparseRows(rows.data, rows.indices, rows.indptr, self.d),
            features,
        )
        with np.errstate(over="ignore", invalid="ignore"):
            exact = self.kernel(rows)
            size = np.abs(exact).max()
            if not np.isfinite(size):
                raise ValueError("the kernel overflows float64: scale X down, or lower gamma")
        if size == 0:
            return 0.0
        features /= size**0.5
        return float(np.linalg.norm(features @ features.T - exact / size) / np.linalg.norm(exact / size))

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def _log2_of_range(dtype: np.dtype) -> int:
    return ml_dtypes.finfo(dtype).maxexp - 1


def upload(gpu: Gpu, x: Array) -> Array:
    if not isinstance(x, SparseRows):
        return gpu.xp.asarray(np.asarray(x, x.dtype.newbyteorder("=") if x.itemsize <= 8 else float))
    own = x.trimmed()
    return SparseRows(*(upload(gpu, part) for part in (own.data, own.indices, own.indptr)), own.width)
