"""``z = scale · Π_k x_k T_k`` by the device's BLAS: on the CPU, and on a GPU for what Triton does not take."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpusketch_kernels.plan import Array, Device, Launch, Run, row_tiles
from gpusketch_kernels.sparse import SparseRows
from gpusketch_kernels.tables import ProjectionTables

# From this density on, BLAS beats a sparse product.
DENSE_FROM = 0.04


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

        def project(x: Array, matrix: Array, out: Array) -> Array:
            if not isinstance(x, SparseRows):
                return xp.matmul(x.astype(real, copy=False), matrix, out=out)
            rows = device.csr(x.trimmed())
            if rows.nnz > DENSE_FROM * x.shape[0] * x.width:
                return xp.matmul(rows.toarray(), matrix, out=out)
            out[...] = rows @ matrix
            return out

        def run(inputs: Sequence[Array], out: Array, _: None) -> None:
            is_direct = out.dtype == real and out.flags.c_contiguous
            row_bytes = (2 - is_direct) * out.shape[1] * real.itemsize + (inputs[0].dtype != real) * 4 * len(first)
            tiles = row_tiles(out.shape[0], row_bytes, 2 * device.workspace_bytes)
            buffers = device.empty((bool(others) + (not is_direct), *out[tiles[0]].shape), real)
            for tile in tiles:
                rows = slice(tile.stop - tile.start)
                product = out[tile] if is_direct else buffers[-1, rows]
                with np.errstate(over="ignore", invalid="ignore"):
                    project(inputs[0][tile], first, product)
                    for x, matrix in zip(inputs[1:], others, strict=True):
                        product *= project(x[tile], matrix, buffers[0, rows])
                if not is_direct:
                    device.copy(out[tile], product)

        return run
