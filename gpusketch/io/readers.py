"""Any supported file as a `Dataset`: chosen by suffix, or for text by its first lines."""

import csv
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from gpusketch.dispatch.operands import sparse_rows
from gpusketch.io.dataset import (
    BLOCK_BYTES,
    DataError,
    Dataset,
    ReadOptions,
    Spool,
    format_suffix,
    open_bytes,
    open_text,
)
from gpusketch_kernels.cpu.device import CPU
from gpusketch_kernels.plan import row_tiles
from gpusketch_kernels.sparse import SparseRows, canonical

LIBSVM_ROW = re.compile(r"\s*([^\s:]+\s+)?(qid:\d+\s+)?\d+:[^\s:,;]+(\s|$)")
LABEL_ARRAYS = "y", "labels", "label", "target"


@contextmanager
def open_dataset(path: Path, options: ReadOptions, scratch_in: Path | None = None) -> Iterator[Dataset]:
    """Rows that have to be parsed wait in a folder within `scratch_in`: a temporary folder may be in memory."""
    with tempfile.TemporaryDirectory(".partial", "gpusketch.", scratch_in, ignore_cleanup_errors=True) as folder:
        with errors_naming(path):
            dataset = _reader_for(path)(path, options, Spool(Path(folder)))
            if 0 in dataset.shape:
                raise DataError(f"it holds no values: its shape is {dataset.shape}")
        yield dataset


@contextmanager
def open_matrix(path: Path, options: ReadOptions, scratch_in: Path) -> Iterator[tuple[Any, list[str]]]:
    """The same as a NumPy or SciPy matrix, which may be complex, with the reader's notes."""
    with open_dataset(path, replace(options, takes_complex=True), scratch_in) as data:
        rows = data.rows()
        yield CPU.csr(rows) if isinstance(rows, SparseRows) else rows, data.notes


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise DataError(
            f"{path}: it is not UTF-8 text: save it as CSV UTF-8, or name it for its format (.npy, .npz, .parquet, "
            ".gz, .bz2, .xz)"
        ) from None
    except (ValueError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"{path}: {error}") from error
    except OSError as error:
        if error.errno is None:  # as gzip and bz2 report damage
            raise DataError(f"{path}: {error}") from error
        raise


def _reader_for(path: Path) -> Callable[[Path, ReadOptions, Spool], Dataset]:
    match format_suffix(path):
        case ".npy":
            return lambda path, options, spool: _from_npy(spool.uncompressed(path), options, spool)
        case ".npz":
            return _read_npz
        case ".mtx":
            return _from_matrix_market
        case ".parquet" | ".pq":
            from gpusketch.io.tables import read_parquet

            return read_parquet
    with open_text(path) as file:
        lines = [line for line in islice(file, 50) if line.partition("#")[0].strip()]
    if lines and lines[0].lower().startswith("%%matrixmarket"):
        return _from_matrix_market
    if any(map(LIBSVM_ROW.match, lines)) and format_suffix(path) not in (".csv", ".tsv"):
        from gpusketch.io.libsvm import read_libsvm

        return read_libsvm
    from gpusketch.io.tables import read_delimited

    return read_delimited


def read_matrix_market(path: Path) -> Any:
    from scipy.io import mmread

    with open_bytes(path) as file:
        return mmread(file, spmatrix=False)


def _from_matrix_market(path: Path, options: ReadOptions, spool: Spool) -> Dataset:
    return _from_matrix(read_matrix_market(path), options, spool)


def _require_real_matrix(matrix: Any, options: ReadOptions) -> None:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" + "c" * options.takes_complex:
        raise DataError(f"it must hold a matrix of real numbers, and holds shape {matrix.shape} of {matrix.dtype}")


def _map_npy(path: Path) -> np.ndarray:
    return np.asarray(np.lib.format.open_memmap(path, "r"))


def _from_npy(path: Path, options: ReadOptions, spool: Spool) -> Dataset:
    return _from_dense(lambda: _map_npy(path), options, spool)


def _from_dense(rows: Callable[[], np.ndarray], options: ReadOptions, spool: Spool) -> Dataset:
    _require_real_matrix(rows(), options)
    if options.label_column is None and not options.ignored_columns:
        return Dataset(rows)
    (n_rows, width), dtype = rows().shape, rows().dtype
    kept, label = options.split_columns(width, None)
    tiles = row_tiles(n_rows, width * dtype.itemsize, BLOCK_BYTES)
    features = spool.dense((rows()[tile].take(kept, axis=1) for tile in tiles), len(kept), dtype)
    return Dataset(features, None if label is None else np.concatenate([rows()[tile, label].copy() for tile in tiles]))


def _from_matrix(matrix: Any, options: ReadOptions, spool: Spool) -> Dataset:
    """Of a matrix in memory, dense or sparse."""
    if isinstance(matrix, np.ndarray):
        return _from_dense(lambda: matrix, options, spool)
    _require_real_matrix(matrix, options)
    matrix, labels = matrix.tocsr(), None
    if options.label_column is not None or options.ignored_columns:
        kept, label = options.split_columns(matrix.shape[1], None)
        matrix, labels = matrix[:, kept], None if label is None else matrix[:, [label]].toarray().ravel()
    rows = sparse_rows(canonical(matrix), 1, CPU)
    return Dataset(lambda: rows, labels)


def read_sparse_npz(path: Path) -> Any:
    """None if the archive holds plain arrays."""
    from scipy.sparse import load_npz

    with zipfile.ZipFile(path) as archive:
        if not {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
            return None
    matrix = load_npz(path)
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix


def _read_npz(path: Path, options: ReadOptions, spool: Spool) -> Dataset:
    path = spool.uncompressed(path)
    if (matrix := read_sparse_npz(path)) is not None:
        return _from_matrix(matrix, options, spool)
    with zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): spool.copy_of(archive.open(name)) for name in archive.namelist()}
    shapes = {name: _map_npy(member).shape for name, member in members.items()}
    labels = next((name for name in shapes if name.lower() in LABEL_ARRAYS and len(shapes) > 1), None)
    matrices = [name for name, shape in shapes.items() if len(shape) == 2 and name != labels]
    if len(matrices) != 1:
        raise DataError(f"it must hold one matrix, and perhaps labels called y, but holds {shapes}")
    dataset = _from_npy(members[matrices[0]], options, spool)
    if labels is None or dataset.labels is not None:
        return dataset
    if shapes[labels][:1] != dataset.shape[:1]:
        raise DataError(f"the labels {labels!r} have shape {shapes[labels]}, for {dataset.shape[0]} rows")
    return replace(dataset, labels=np.array(_map_npy(members[labels])))
