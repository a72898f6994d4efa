"""Bounded copies, for inputs and outputs whose type or layout a kernel does not take."""

from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from gpusketch.dispatch.batches import each_once, take
from gpusketch_kernels.plan import Array, Device, row_tiles
from gpusketch_kernels.sparse import SparseRows
from gpusketch_kernels.tables import Tables


def on_device(device: Device, tables: Tables, key: Hashable, make: Callable[[], np.ndarray]) -> Array:
    """A host array derived from `tables`, made and uploaded once for each device."""
    if (copy := tables.bound.get((device, key))) is None:
        copy = tables.bound[device, key] = device.keep(make())
    return copy


def with_data_type(x: SparseRows, dtype: np.dtype) -> SparseRows:
    if x.dtype == dtype:
        return x
    own = x.trimmed()
    return SparseRows(own.data.astype(dtype), own.indices, own.indptr, own.width)


def dense_on_host(device: Device, x: Array) -> np.ndarray:
    """A few rows in float64, by a way that involves none of our kernels."""
    if not isinstance(x, SparseRows):
        return device.download(x).astype(np.float64)
    rows, columns, values = map(device.download, x.coordinates(device.xp))
    dense = np.zeros(x.shape)
    np.add.at(dense, (rows, columns), values)
    return dense


def staged(
    device: Device,
    inputs: Sequence[Array],
    out: Array,
    *,
    source: np.dtype,
    target: np.dtype,
    takes: Callable[[Array], bool],
    dense_copy: Callable[[Device, Array, np.dtype], Array],
) -> Iterator[tuple[slice, Sequence[Array], Array]]:
    """Tiles of inputs of type `source` and output of type `target`, in layouts that the kernel `takes`."""

    def prepare(x: Array) -> Array:
        if takes(x) and isinstance(x, SparseRows):
            return with_data_type(x, source)
        return x if takes(x) and x.dtype == source else dense_copy(device, x, source)

    def copied_width(x: Array) -> int:
        if takes(x) and x.dtype == source:
            return 0
        return x.data.shape[0] // x.shape[0] if takes(x) and isinstance(x, SparseRows) else x.shape[1]

    copies_out = out.dtype != target or not takes(out)
    row_bytes = sum(copied_width(x) for x in {id(x): x for x in inputs}.values()) * source.itemsize
    row_bytes += copies_out * out.shape[1] * target.itemsize
    for tile in row_tiles(out.shape[0], row_bytes, device.workspace_bytes):
        written = device.empty(out[tile].shape, target) if copies_out else out[tile]
        yield tile, each_once(prepare, take(inputs, tile)), written
        if copies_out:
            device.copy(out[tile], written)
