"""Copies that change type or layout, on all cores."""

import numpy as np

from gpusketch_kernels.cpu.threads import split_among_threads

# A transposing copy goes through square blocks, which stay in the cache on both sides.
BLOCK = 128


def copy(target: np.ndarray, source: np.ndarray) -> None:
    if target.ndim == 3 and len(target) and target[0].size >= BLOCK**2:
        split_among_threads(
            len(target), target[0].size, lambda start, stop: _copy_each(target[start:stop], source[start:stop])
        )
        return
    if target.ndim != 2:
        _convert(target, source)
        return
    if target.shape[1] > target.shape[0] * BLOCK or _is_columnar(target) == _is_columnar(source) is True:
        target, source = target.T, source.T
    n_rows, n_columns = target.shape
    transposing = _is_columnar(target) != _is_columnar(source)
    height = max(BLOCK, BLOCK**2 // max(n_columns, 1))
    width = max(BLOCK, BLOCK**2 // max(n_rows, 1))

    def copy_rows(start: int, stop: int) -> None:
        if not transposing:
            _convert(target[start:stop], source[start:stop])
            return
        for top in range(start, stop, height):
            for left in range(0, n_columns, width):
                block = slice(top, min(top + height, stop)), slice(left, left + width)
                _convert(target[block], source[block])

    split_among_threads(n_rows, n_columns, copy_rows)


def _copy_each(targets: np.ndarray, sources: np.ndarray) -> None:
    for target, source in zip(targets, sources, strict=True):
        copy(target, source)


def _is_columnar(matrix: np.ndarray) -> bool:
    return 0 < abs(matrix.strides[0]) < abs(matrix.strides[1])


def _convert(target: np.ndarray, source: np.ndarray) -> None:
    # Overflow gives infinity without a word, as it does in every kernel.
    with np.errstate(over="ignore", invalid="ignore"):
        np.copyto(target, source, casting="unsafe")
