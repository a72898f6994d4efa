"""CSV, TSV and Parquet, through Arrow, a block at a time."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gpusketch.io.dataset import BLOCK_BYTES, DataError, Dataset, ReadOptions, Spool, labels_from_text, open_text
from gpusketch.io.table_layout import TableLayout, find_layout, is_blank, is_number, split_cells


def read_delimited(path: Path, options: ReadOptions, spool: Spool) -> Dataset:
    layout, labels = find_layout(path, options), []

    def blocks() -> Iterator[np.ndarray]:
        with open_text(path) as file:
            lines_before = len(list(islice(file, layout.skipped_lines)))
            while lines := file.readlines(BLOCK_BYTES):
                if filled := [line for line in lines if not is_blank(line)]:
                    try:
                        values, own_labels = _parse(filled, layout, options.dtype)
                    except ValueError as error:
                        _name_the_fault(lines, lines_before, layout, options.dtype, error)
                    labels.append(own_labels)
                    yield values
                lines_before += len(lines)

    rows = spool.dense(blocks(), len(layout.kept), options.dtype)
    return Dataset(
        rows,
        None if layout.label is None else labels_from_text(labels, layout.decimal),
        layout.names and [layout.names[column] for column in layout.kept],
        notes=layout.notes,
    )


def _parse(lines: list[str], layout: TableLayout, dtype: np.dtype) -> tuple[np.ndarray, Any]:
    if layout.separator == " ":  # columns may be aligned, and Arrow takes single separators
        lines = [" ".join(line.split()) + "\n" for line in lines]
    text = (
        "".join(lines).replace(f'{layout.separator} "', f'{layout.separator}"') if '"' in lines[0] else "".join(lines)
    )
    types = dict.fromkeys(map(str, layout.kept), pa.from_numpy_dtype(dtype))
    types |= {str(column): pa.string() for column in (layout.label, *layout.padding) if column is not None}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text.encode()),
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(layout.width))), block_size=max(BLOCK_BYTES // 4, 2 * max(map(len, lines)))
        ),
        pyarrow.csv.ParseOptions(delimiter=layout.separator, newlines_in_values='"' in text),
        pyarrow.csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=[], decimal_point=layout.decimal
        ),
    )
    values = _as_matrix(table.select(range(len(layout.kept))))
    labels = None if layout.label is None else np.array(table[str(layout.label)].to_pylist(), str)
    is_overfull = any(cell.strip() for column in layout.padding for cell in table[str(column)].unique().to_pylist())
    if is_overfull or not np.isfinite(values).all() or (labels is not None and (np.strings.strip(labels) == "").any()):
        raise ValueError("a cell is empty, not finite or out of place")
    return values, labels


def _as_matrix(table: pa.Table) -> np.ndarray:
    return np.concatenate(
        [batch.to_tensor(null_to_nan=True).to_numpy() for batch in table.to_batches() if batch.num_rows]
    )


def _name_the_fault(
    lines: list[str], lines_before: int, layout: TableLayout, dtype: np.dtype, error: ValueError
) -> NoReturn:
    """Arrow is fast, but names no row. This goes over the block that it refused, cell by cell."""
    largest = float(np.finfo(dtype).max)
    for line, cells in split_cells(lines, layout.separator):
        row = lines_before + line
        if len(cells) != layout.width:
            raise DataError(
                f"row {row}, {layout.describe(min(len(cells), layout.width))}: the row has {len(cells)} cells, "
                f"and the first row of numbers has {layout.width}"
            )
        faults = [(column, _fault_of(cells[column], column, layout, largest)) for column in layout.kept]
        faults += [(column, "a value lies past the last column") for column in layout.padding if cells[column]]
        if layout.label is not None and not cells[layout.label]:
            faults.append((layout.label, "the label is empty"))
        for column, fault in faults:
            if fault:
                is_first = not layout.names and row <= layout.skipped_lines + 1
                raise DataError(
                    f"row {row}, {layout.describe(column)}: {fault}"
                    + "; if that row is the header, pass --header" * is_first
                )
    raise DataError(f"rows {lines_before + 1} to {lines_before + len(lines)}: {error}")


def _remedy_for_text(column: int) -> str:
    return f"for a column of text, pass --label-column {column} or --ignore-column {column}, which count from 0"


def _fault_of(cell: str, column: int, layout: TableLayout, largest: float) -> str | None:
    if not cell:
        return "the cell is empty"
    if not is_number(cell):
        return f"{cell[:40]!r} is not a number; {_remedy_for_text(column)}"
    if sum(map(cell.count, ".,")) > (layout.decimal in cell):
        return (
            f"{cell!r} is not a plain number with {layout.decimal!r} as its decimal mark: remove thousands separators"
        )
    if not math.isfinite(value := float(cell.replace(",", "."))):
        return f"{cell!r} is not finite"
    return f"{cell!r} is too large for float32: pass --dtype float64" if abs(value) > largest else None


def read_parquet(path: Path, options: ReadOptions, spool: Spool) -> Dataset:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(spool.uncompressed(path), buffer_size=1 << 16, pre_buffer=False)
    schema, labels = file.schema_arrow, []
    index = [name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)]
    names = [name for name in schema.names if name not in index]
    kept, label = options.split_columns(len(names), names)
    for column in kept:
        if not _is_numeric(own := schema.field(names[column]).type):
            raise DataError(
                f"column {column + 1} ({names[column]!r}) holds {own}, not numbers; {_remedy_for_text(column)}"
            )
    feature_names = [names[column] for column in kept]
    floats = pa.schema([(name, pa.from_numpy_dtype(options.dtype)) for name in feature_names])

    def blocks() -> Iterator[np.ndarray]:
        rows_before = 0
        for batch in file.iter_batches(max(1, BLOCK_BYTES // (8 * len(names))), columns=names):
            values = batch.select(feature_names).cast(floats, safe=False).to_tensor(null_to_nan=True).to_numpy()
            if not (finite := np.isfinite(values)).all():
                row, column = divmod(int(finite.argmin()), len(kept))
                raise DataError(
                    f"row {rows_before + row + 1}, column {kept[column] + 1} ({feature_names[column]!r}): "
                    f"the cell is empty, or not finite in {options.dtype}"
                )
            if label is not None:
                if (own := batch[names[label]]).null_count:
                    raise DataError(
                        f"row {rows_before + own.to_pylist().index(None) + 1}, column {label + 1} ({names[label]!r}): "
                        "the label is empty"
                    )
                plain = own.to_numpy(zero_copy_only=False)
                labels.append(plain.astype(str) if plain.dtype == object else plain)
            rows_before += len(values)
            yield values

    rows = spool.dense(blocks(), len(kept), options.dtype)
    return Dataset(
        rows,
        np.concatenate(labels) if labels else None,
        feature_names,
        notes=[f"left out the index {name!r}" for name in index],
    )


def _is_numeric(own: pa.DataType) -> bool:
    return any(
        test(own) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    )
