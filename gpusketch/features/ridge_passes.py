"""Ridge's passes over X, a tile of features at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpusketch.dispatch.arrays import kind_of
from gpusketch.dispatch.arrays.numpy import NUMPY
from gpusketch.dispatch.devices import gpu_for_host_data
from gpusketch.dispatch.operands import Operands
from gpusketch.dispatch.primitive import as_dense
from gpusketch.dispatch.routes import deferred_as, is_dask
from gpusketch.dispatch.streaming import upload
from gpusketch.features.estimator import FeatureEstimator
from gpusketch.features.normal_equations import Accumulation, NormalEquations
from gpusketch.features.rows import matrix_operands
from gpusketch_kernels.dtypes import FLOAT64, accumulator
from gpusketch_kernels.plan import Array, Device, row_tiles

# In float64. Each tile rereads the whole Gram matrix, so it needs a few thousand rows to keep BLAS busy.
TILE_BYTES = 96 << 20


def on_host(values: Any) -> Any:
    values = values.compute() if is_dask(values) else values
    with (kind := kind_of(values)).activate():
        return values if kind is NUMPY else kind.device.download(kind.view(values))


@contextmanager
def _tiles_of(
    features: FeatureEstimator, X: Any, first_row: int
) -> Iterator[tuple[Operands, Device, Iterator[tuple[slice, Array]]]]:
    """The features of X, on the device where they are made."""
    kind, feature_map = kind_of(X), features.map_
    gpu = gpu_for_host_data(features.device) if kind.device.limits is None else None
    with (gpu or kind).activate():
        operands, device = matrix_operands(kind, X), gpu or kind.device
        (x,) = operands.inputs

        def tiles() -> Iterator[tuple[slice, Array]]:
            dtype, row_values = features.result_type(x.dtype, operands.dtype), feature_map.m + bool(gpu) * feature_map.d
            for tile in row_tiles(x.shape[0], row_values * FLOAT64.itemsize, TILE_BYTES):
                z = device.empty((tile.stop - tile.start, feature_map.m), dtype)
                in_flight: list[Any] = []  # `write` waits for the GPU, so it need last no longer
                feature_map.write(
                    device, upload(gpu, x[tile], in_flight) if gpu else x[tile], z, first_row + tile.start
                )
                yield tile, z

        yield operands, device, tiles()


@deferred_as("accumulate")
def accumulate(
    features: FeatureEstimator,
    equations: NormalEquations,
    X: Any,
    y: np.ndarray,
    encode: Callable[[np.ndarray], np.ndarray],
    weights: np.ndarray | None,
    first_row: int = 0,
) -> None:
    """`encode` turns a run of `y` into a matrix of targets."""
    with _tiles_of(features, X, first_row) as (_, device, tiles):
        batch = Accumulation(equations, device, len(y))
        for tile, z in tiles:
            batch.add(z, encode(y[tile]), None if weights is None else weights[tile])
        batch.commit()


@deferred_as("scores_of")
def scores_of(
    features: FeatureEstimator, solution: tuple[np.ndarray, np.ndarray], squeeze: bool, X: Any, first_row: int = 0
) -> Any:
    coefficients, intercepts = solution
    with _tiles_of(features, X, first_row) as (operands, device, tiles):
        shape = (X.shape[0],) if squeeze else (X.shape[0], len(intercepts))
        result, target = operands.allocate(shape, dtype=accumulator(operands.dtype))
        weights, offsets = device.xp.asarray(coefficients).T, device.xp.asarray(intercepts)
        for tile, z in tiles:
            # In float64: at a small alpha, large coefficients cancel.
            scores = (as_dense(device, z, FLOAT64) @ weights + offsets).reshape(target[tile].shape)
            operands.device.copy(target[tile], scores if device is operands.device else device.download(scores))
    return result


@deferred_as("labels_of")
def labels_of(classes: np.ndarray, scores: Any) -> Any:
    kind, scores = kind_of(scores), on_host(scores)
    labels = classes[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]
    if kind is NUMPY or labels.dtype.kind not in "biuf":
        return labels
    with kind.activate():
        return kind.adopt(kind.device.xp.asarray(labels))
