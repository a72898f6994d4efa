"""What every fitted feature map does: refuse bad input, report overflow, and measure its own error."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpusketch.dispatch.finite import first_non_finite, require_finite
from gpusketch.dispatch.operands import float_type
from gpusketch.dispatch.streaming import through_gpu
from gpusketch.features.rows import TrainingRows, moments_of, spread_evenly, stored_per_row
from gpusketch_kernels.cpu.device import CPU
from gpusketch_kernels.dtypes import accumulator, float_info
from gpusketch_kernels.gpu import Gpu
from gpusketch_kernels.plan import Array, Device, row_tiles
from gpusketch_kernels.sparse import SparseRows
from gpusketch_kernels.tables import MomentTables

STREAMED_BYTES = 32 << 20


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
        """`moments` holds what `moment_tables` asks for."""

    @abstractmethod
    def _log2_of_largest_value(self, squared_norm: float) -> float:
        """A bound on every value computed for a row with this second moment."""

    @cached_property
    def moment_tables(self) -> MomentTables:
        return MomentTables(np.zeros(self.d))

    def _prepared(self, device: Device, x: Array, real: np.dtype) -> Array:
        return x

    def _workspace_values_per_row(self, x: Array) -> int:
        return 16

    def write(self, device: Device, x: Array, out: Array, first_row: int = 0) -> None:
        """Features of the rows `x`, dense or sparse. `first_row` numbers them in error messages."""
        for check in self.start_writing(device, x, out, first_row):
            check()

    def start_writing(self, device: Device, x: Array, out: Array, first_row: int) -> Iterator[Callable[[], None]]:
        """Launches a tile at a time, and gives its check, which waits for the device."""
        real = accumulator(float_type(x.dtype), out.dtype)
        row_bytes = self._workspace_values_per_row(x) * real.itemsize
        for tile in row_tiles(x.shape[0], row_bytes, device.workspace_bytes):
            with np.errstate(over="ignore", invalid="ignore"):
                rows = self._prepared(device, x[tile], real)
                moments = moments_of(device, self.moment_tables, rows, real)
                self._write(device, rows, moments, out[tile])
            yield partial(self._check, device, x[tile], moments, out[tile], first_row + tile.start)

    def _check(self, device: Device, x: Array, moments: Array, out: Array, first_row: int) -> None:
        # The norms tell whether anything can be amiss, so that good data is not read again.
        if self._log2_of_largest_value(float(moments[:, 1].max())) < float_info(out.dtype).maxexp - 1:
            return
        require_finite(device, x, first_row)
        if place := first_non_finite(device, out):
            remedy = "" if out.dtype == np.float64 else ", or use float64"
            raise ValueError(
                f"the features of row {first_row + place[0]} overflow {out.dtype}: scale X down, lower gamma{remedy}"
            )

    def stream(
        self, gpu: Gpu | None, tile_of: Callable[[slice], Array], n_rows: int, dtype: np.dtype, first_row: int = 0
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """The features of host rows, made on `gpu` or the CPU. Each tile is valid until the next is asked for."""
        tiles = row_tiles(n_rows, (stored_per_row(tile_of(slice(None))) + self.m) * dtype.itemsize, STREAMED_BYTES)
        if gpu is None:
            buffer = CPU.empty((tiles[0].stop, self.m), dtype)
            for tile in tiles:
                self.write(CPU, tile_of(tile), features := buffer[: tile.stop - tile.start], first_row + tile.start)
                yield tile, features
            return

        def start(tile: slice, x: Array) -> tuple[Array, Callable[[], None]]:
            features = gpu.empty((x.shape[0], self.m), dtype)
            checks = list(self.start_writing(gpu, x, features, first_row + tile.start))

            def check_all() -> None:
                for check in checks:
                    check()

            return features, check_all

        yield from through_gpu(gpu, ((tile, tile_of(tile)) for tile in tiles), start)

    def kernel_error(self, data: TrainingRows, n_samples: int) -> float:
        """``‖Z Zᵀ - K‖_F / ‖K‖_F`` on rows from all over the data, in float64."""
        if not data.x.shape[0]:
            raise ValueError("measuring the kernel error needs at least one row")
        rows = data.pick(spread_evenly(data.x.shape[0], n_samples))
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
