"""``z = scale · Π_k x_k T_k`` by the device's BLAS: on the CPU, and on a GPU for what Triton does not take."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpusketch_kernels.plan import Array, Device, Launch, Run, row_tiles
from gpusketch_kernels.tables import ProjectionTables


@dataclass(frozen=True)
class BlasProjection:
    real: np.dtype

    @property
    def variant(self) -> str:
        return f"BLAS projection[{self.real}]"

    def launches(self, n_rows: int) -> list[Launch]:
        return []

    def bind(self, device: Device, tables: ProjectionTables) -> Run:
        xp, real = device.xp, self.real
        scales = [tables.scale, *[1] * (len(tables.matrices) - 1)]
        first, *others = (
            device.keep(own.astype(real) * scale) for own, scale in zip(tables.matrices, scales, strict=True)
        )

        def run(inputs: Sequence[Array], out: Array, _: None) -> None:
            is_direct = out.dtype == real and out.flags.c_contiguous
            row_bytes = (2 - is_direct) * out.shape[1] * real.itemsize + (inputs[0].dtype != real) * 4 * len(first)
            tiles = row_tiles(out.shape[0], row_bytes, 2 * device.workspace_bytes)
            buffers = device.empty((bool(others) + (not is_direct), *out[tiles[0]].shape), real)
            for tile in tiles:
                rows = slice(tile.stop - tile.start)
                product = out[tile] if is_direct else buffers[-1, rows]
                with np.errstate(over="ignore", invalid="ignore"):
                    xp.matmul(inputs[0][tile].astype(real, copy=False), first, out=product)
                    for x, matrix in zip(inputs[1:], others, strict=True):
                        product *= xp.matmul(x[tile].astype(real, copy=False), matrix, out=buffers[0, rows])
                if not is_direct:
                    device.copy(out[tile], product)

        return run
