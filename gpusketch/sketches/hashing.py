"""Count sketches, ``z[h(j)] += s(j) x_j``, and their convolution, the tensor sketch of Pham and Pagh."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, ClassVar

import numpy as np

from gpusketch.arguments import whole_number
from gpusketch.dispatch.operands import float_type
from gpusketch.dispatch.primitive import as_dense, dense_copy
from gpusketch.dispatch.primitives.hashing import count_sketch, tensor_sketch
from gpusketch.dispatch.staging import on_device, with_data_type
from gpusketch.sketches.base import Sketch, checked_table
from gpusketch.sketches.streams import Family, Role, Stream
from gpusketch_kernels.costs import SCATTERED_TERM, convolution_cost
from gpusketch_kernels.dtypes import accumulator
from gpusketch_kernels.plan import Array, Device, row_tiles
from gpusketch_kernels.sparse import SparseRows
from gpusketch_kernels.tables import HashTables

MAX_KEPT_BLOCKS = 64


def _draw_hashes(stream: Stream, d: int, m: int) -> tuple[np.ndarray, np.ndarray]:
    """Column j uses word j and nothing else, so it keeps its bucket and sign whatever `d` is."""
    buckets, signs = np.empty(d, np.int32), np.empty(d, np.int8)
    for run in row_tiles(d, 8, 1 << 20):
        words = stream.words(run.stop - run.start)
        buckets[run] = (words >> np.uint64(1)) % np.uint64(m)
        signs[run] = 1 - 2 * (words & np.uint64(1)).astype(np.int8)
    return buckets, signs


class TensorSketch(Sketch):
    """The count sketch of ``x_1 ⊗ … ⊗ x_p`` with bucket ``Σ h_k mod m`` and sign ``Π s_k``.

    It is computed by FFT, by direct expansion when the factors have few non-zeros, or in `summed` from the
    Gram matrix, whichever is cheapest. For sparse input, time follows the non-zeros and not the width.

    Parameters
    ----------
    dims : tuple of int
        The width of each factor.
    m : int
        The width of the output. Any will do; FFTs are fastest for products of 2, 3 and 5.
    seed : int, optional
        By default a fresh one, kept as ``seed``.

    Examples
    --------
    >>> import numpy as np, gpusketch as gs
    >>> S = gs.TensorSketch((3, 5), 7, seed=0)
    >>> X, Y = np.ones((10, 3)), np.ones((10, 5))
    >>> np.allclose(S.summed(X, Y), S.apply_tensor(X.T @ Y))
    True
    """

    family: ClassVar[Family] = Family.TENSOR_SKETCH
    max_total_width = 2**31 - 1
    kernel_tables: HashTables

    def __init__(self, dims: Sequence[int], m: int, seed: int | None = None) -> None:
        self._draw(dims, m, seed)

    def _draw_tables(self) -> dict[str, np.ndarray]:
        assert self.seed is not None
        tables = {}
        for k, d in enumerate(self.dims):
            stream = Stream(self.seed, self.family, k, Role.HASHES)
            tables[f"buckets_{k}"], tables[f"signs_{k}"] = _draw_hashes(stream, d, self.m)
        return tables

    def _install(self, tables: Mapping[str, Any]) -> None:
        buckets = tuple(checked_table(tables, f"buckets_{k}", (d,), self.m) for k, d in enumerate(self.dims))
        signs = tuple(checked_table(tables, f"signs_{k}", (d,)) for k, d in enumerate(self.dims))
        vars(self)["kernel_tables"] = HashTables(buckets, signs, self.m)

    @property
    def tables(self) -> dict[str, np.ndarray]:
        own = self.kernel_tables
        return {
            f"{name}_{k}": table[k]
            for name, table in (("buckets", own.buckets), ("signs", own.signs))
            for k in range(len(self.dims))
        }

    def sketch_rows(self, device: Device, inputs: Sequence[Array], out: Array) -> None:
        (count_sketch if len(inputs) == 1 else tensor_sketch)(device, self.kernel_tables, inputs, out)

    @property
    def row_cost(self) -> float:
        return min(self.tensor_cost, sum(self.dims) * SCATTERED_TERM + convolution_cost(self.m, len(self.dims)))

    @property
    def tensor_cost(self) -> float:
        return min(prod(self.dims), self.max_total_width) * SCATTERED_TERM

    def sketch_tensors(self, device: Device, tensors: Array, out: Array) -> None:
        if prod(self.dims) > self.max_total_width:
            super().sketch_tensors(device, tensors, out)
            return
        copied_bytes = 0 if tensors.flags.c_contiguous else prod(self.dims) * tensors.itemsize
        for tile in row_tiles(out.shape[0], copied_bytes, device.workspace_bytes):
            count_sketch(device, self.kernel_tables.flattened, [tensors[tile].reshape(-1, prod(self.dims))], out[tile])

    def _hashes_on(self, device: Device, k: int) -> tuple[Array, Array]:
        own = self.kernel_tables
        return on_device(device, own, ("buckets", k), lambda: own.buckets[k]), on_device(
            device, own, ("signs", k), lambda: own.signs[k]
        )

    def sketch_sparse_tensor(self, device: Device, matrix: SparseRows, out: Array) -> None:
        real = accumulator(float_type(matrix.dtype), out.dtype)
        rows, columns, values = with_data_type(matrix, real).coordinates(device.xp)
        (row_buckets, row_signs), (column_buckets, column_signs) = (self._hashes_on(device, k) for k in range(2))
        buckets = (row_buckets[rows] + column_buckets[columns]) % self.m
        terms = SparseRows.single(values * row_signs[rows] * column_signs[columns], buckets, self.m, device.xp)
        device.copy(out, dense_copy(device, terms, real))

    def _dense(self) -> np.ndarray:
        flat, matrix = self.kernel_tables.flattened, np.zeros((self.m, prod(self.dims)))
        matrix[flat.buckets[0], np.arange(matrix.shape[1])] = flat.signs[0]
        return matrix

    def adjoint_rows(self, device: Device, z: Array, out: Array) -> None:
        buckets, signs = self._hashes_on(device, 0)
        real = accumulator(float_type(z.dtype), out.dtype)
        for tile in row_tiles(out.shape[0], (self.m + self.dims[0]) * real.itemsize, device.workspace_bytes):
            spread = device.xp.take(as_dense(device, z[tile], real), buckets, axis=1)
            spread *= signs
            device.copy(out[tile], spread)


class CountSketch(TensorSketch):
    """Adds each of `d` inputs, with a random sign, to one of `m` outputs.

    A column's bucket and sign depend only on the seed and its index. So blocks of a tall matrix can be
    sketched apart and added, and a sketch with a larger `d` agrees with this one on the first `d` rows.

    >>> import numpy as np, gpusketch as gs
    >>> S, A = gs.CountSketch(1000, 16, seed=0), np.ones((1000, 3))
    >>> np.array_equal(S(A, axis=0), S(A[:300], axis=0, offset=0) + S(A[300:], axis=0, offset=300))
    True
    """

    family = Family.COUNT_SKETCH
    max_factors = 1

    def __init__(self, d: int, m: int, seed: int | None = None) -> None:
        self._draw((d,), m, seed)

    def _for_block(self, offset: Any, width: int) -> Sketch | None:
        end = whole_number("offset", offset, least=0) + width
        if end > self.dims[0]:
            raise ValueError(f"a block of {width} at offset {offset} ends past d = {self.dims[0]}")
        if not width:
            return None
        # Blocks that come again and again keep their tables on the device.
        blocks = vars(self).setdefault("_blocks", {})
        if (block := blocks.get((offset, width))) is None:
            if len(blocks) >= MAX_KEPT_BLOCKS or sum(length for _, length in list(blocks)) + width > self.dims[0]:
                blocks.clear()
            tables = {name: table[offset:end] for name, table in self.tables.items()}
            block = blocks[offset, width] = self.from_tables((width,), self.m, tables)
        return block

    def _shown_dims(self) -> int:
        return self.dims[0]
