"""What every reader gives: rows that can be taken a tile at a time, whatever the file's size."""

import bz2
import gzip
import io
import lzma
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpusketch.features.rows import TrainingRows
from gpusketch_kernels.cpu.device import CPU
from gpusketch_kernels.dtypes import FLOAT32
from gpusketch_kernels.plan import Array, row_tiles
from gpusketch_kernels.sparse import SparseRows

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
BLOCK_BYTES = 16 << 20


class DataError(ValueError):
    """A file that cannot be read as it is. The message says where, and what to do."""


def open_bytes(path: Path) -> IO[bytes]:
    return OPENERS.get(path.suffix.lower(), open)(path, "rb")


def open_text(path: Path) -> IO[str]:
    return io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig")


def format_suffix(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in OPENERS else path).suffix.lower()


@dataclass(frozen=True)
class ReadOptions:
    label_column: str | None = None
    ignored_columns: tuple[str, ...] = ()
    header: bool | None = None
    """None tells from the cells."""
    dtype: np.dtype = FLOAT32
    """What text is parsed to."""
    width: int | None = None
    first_index: int | None = None
    """These two are for LIBSVM files, which state neither."""
    takes_complex: bool = False

    def label_and_ignored(self, width: int, names: Sequence[str] | None) -> tuple[int | None, set[int]]:
        label = None if self.label_column is None else _position(self.label_column, width, names)
        return label, {_position(column, width, names) for column in self.ignored_columns}

    def split_columns(self, width: int, names: Sequence[str] | None) -> tuple[list[int], int | None]:
        """The positions of the features, and of the label."""
        label, ignored = self.label_and_ignored(width, names)
        if not (kept := [column for column in range(width) if column != label and column not in ignored]):
            raise DataError("no column is left for the features")
        return kept, label


def same_name(name: str) -> str:
    return " ".join(name.split()).casefold()


def _position(column: str, width: int, names: Sequence[str] | None) -> int:
    if column.removeprefix("-").isdecimal():
        if not -width <= int(column) < width:
            raise DataError(f"there is no column {column}: positions run from 0 to {width - 1}, or back from -1")
        return int(column) % width
    matches = [position for position, name in enumerate(names or ()) if same_name(name) == same_name(column)]
    if len(matches) != 1:
        known = (
            f"the header has {', '.join(map(repr, names[:8]))}{', …' * (width > 8)}" if names else "it has no header"
        )
        raise DataError(f"{len(matches) or 'no'} columns are named {column!r}: {known}")
    return matches[0]


@dataclass
class Dataset:
    rows: Callable[[], Array]
    """All rows, dense or sparse. Each call maps them anew, so pages that have been read leave with their tile."""
    labels: np.ndarray | None = None
    names: list[str] | None = None
    first_index: int | None = None
    notes: list[str] = field(default_factory=list)
    """What the reader decided, for the user to see."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows().shape

    def tile(self, rows: slice) -> Array:
        return self.rows()[rows]

    def for_training(self) -> TrainingRows:
        return TrainingRows(CPU, self.rows(), tile_of=self.tile)


class Spool:
    """A scratch folder, in which parsed rows wait on disk and not in memory."""

    def __init__(self, folder: Path) -> None:
        self._paths = (folder / str(number) for number in count())

    def new_path(self) -> Path:
        return next(self._paths)

    def dense(self, blocks: Iterable[np.ndarray], width: int, dtype: np.dtype) -> Callable[[], np.ndarray]:
        with (path := self.new_path()).open("wb") as file:
            for block in blocks:
                file.write(np.ascontiguousarray(block, dtype).data)
        if not path.stat().st_size:
            raise DataError("it holds no rows")
        return lambda: _mapped(path, dtype).reshape(-1, width)

    def copy_of(self, source: IO[bytes]) -> Path:
        with source, (path := self.new_path()).open("wb") as file:
            shutil.copyfileobj(source, file)
        return path

    def uncompressed(self, path: Path) -> Path:
        return self.copy_of(open_bytes(path)) if path.suffix.lower() in OPENERS else path

    def sparse(self, blocks: Iterable[Any], dtype: np.dtype) -> "SpooledSparse":
        """From SciPy CSR blocks."""
        own = SpooledSparse(self.new_path(), self.new_path(), self.new_path(), dtype)
        with own.data.open("wb") as values, own.indices.open("wb") as columns, own.indptr.open("wb") as ends:
            ends.write((total := np.zeros(1, np.int64)).data)
            for block in blocks:
                values.write(block.data.astype(dtype))
                columns.write(block.indices.astype(np.int64))
                ends.write(total + block.indptr[1:])
                total += block.nnz
        return own


@dataclass(frozen=True)
class SpooledSparse:
    data: Path
    indices: Path
    indptr: Path
    dtype: np.dtype

    def shift_indices(self, shift: int) -> None:
        for run in row_tiles(self.indices.stat().st_size // 8, 8, BLOCK_BYTES):
            np.memmap(self.indices, np.int64, "r+")[run] += shift

    def mapped(self, width: int) -> SparseRows:
        indices, indptr = _mapped(self.indices, np.int64), _mapped(self.indptr, np.int64)
        return SparseRows(_mapped(self.data, self.dtype), indices, indptr, width)


def _mapped(path: Path, dtype: Any) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.empty(0, dtype)


def labels_from_text(parts: Sequence[Any], decimal: str = ".") -> np.ndarray:
    """Integers or floats if all labels are, and no two would merge, as "07" and "7" would. Otherwise text."""
    texts, codes = np.unique(
        np.strings.strip(np.concatenate([np.asarray(part, str) for part in parts])), return_inverse=True
    )
    is_code = any((len(text) > 1 and text[0] == "0" and text[1].isdigit()) or "_" in text for text in texts)
    try:
        if all(text.lstrip("+-").isdigit() for text in texts):
            return (texts if is_code else texts.astype(np.int64))[codes]
        numbers = np.strings.replace(texts, decimal, ".").astype(float)
    except (ValueError, OverflowError):
        return texts[codes]
    is_whole = all(number.is_integer() and abs(number) < 2**53 for number in numbers)
    return (texts if is_code else numbers.astype(np.int64) if is_whole else numbers)[codes]
