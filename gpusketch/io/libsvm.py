"""LIBSVM files, through scikit-learn, a block at a time."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_svmlight_file

from gpusketch.io.dataset import BLOCK_BYTES, DataError, Dataset, ReadOptions, Spool, labels_from_text, open_text
from gpusketch_kernels.sparse import SparseRows


def _label_and_entries(line: str) -> tuple[str, str]:
    """A row of a file with several labels may have none."""
    first, *rest = line.split(None, 1)
    return ("", line) if ":" in first else (first, "".join(rest))


def _parse(entries: list[str], dtype: np.dtype) -> Any:
    text = "".join(f"0 {own.strip()}\n" for own in entries)
    matrix = load_svmlight_file(io.BytesIO(text.encode()), dtype=dtype, zero_based=True)[0]
    if not np.isfinite(matrix.data).all():
        raise ValueError(f"a value is not finite in {dtype}")
    return matrix


def _blocks(path: Path, dtype: np.dtype, labels: list[Any]) -> Iterator[Any]:
    with open_text(path) as file:
        lines_before = 0
        while lines := file.readlines(BLOCK_BYTES):
            uncommented = enumerate((line.partition("#")[0] for line in lines), lines_before + 1)
            rows = [(number, *_label_and_entries(line)) for number, line in uncommented if line.strip()]
            lines_before += len(lines)
            labels.append(np.array([label for _, label, _ in rows], str))
            try:
                yield _parse([entries for _, _, entries in rows], dtype)
            except (ValueError, OverflowError):
                for number, _, entries in rows:
                    _require_parses(number, entries, dtype)
                raise


def _require_parses(number: int, entries: str, dtype: np.dtype) -> None:
    try:
        _parse([entries], dtype)
    except (ValueError, OverflowError) as error:
        raise DataError(f"row {number} is not a label and then index:value pairs in rising order: {error}") from None


def read_libsvm(path: Path, options: ReadOptions, spool: Spool) -> Dataset:
    if options.label_column is not None or options.ignored_columns:
        raise DataError("a LIBSVM file has its labels in front, so it takes neither --label-column nor --ignore-column")
    labels: list[Any] = []
    bounds = []

    def blocks() -> Iterator[Any]:
        for block in _blocks(path, options.dtype, labels):
            if block.nnz:
                bounds.extend([int(block.indices.min()), int(block.indices.max())])
            yield block

    rows = spool.sparse(blocks(), options.dtype)
    lowest, highest = min(bounds, default=1), max(bounds, default=1)
    # A test file need not use the first column or the last, so a model remembers both.
    first = min(lowest, 1) if options.first_index is None else options.first_index
    width = highest + 1 - first if options.width is None else options.width
    if lowest < first or highest - first >= width:
        raise DataError(
            f"it uses index {lowest if lowest < first else highest}, outside {first} to {first + width - 1}: "
            "to leave room for columns that the training file lacks, fit with --width"
        )
    if first:
        rows.shift_indices(-first)

    def all_rows() -> SparseRows:
        return rows.mapped(width)

    return Dataset(all_rows, labels_from_text(labels), first_index=first)
