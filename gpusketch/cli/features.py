"""`gpusketch features`."""

import shlex
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import click
import numpy as np

from gpusketch.cli import options as shared
from gpusketch.dispatch import proofs
from gpusketch.dispatch.operands import float_type
from gpusketch.features.feature_map import FeatureMap
from gpusketch.features.fourier_map import FourierMap
from gpusketch.io.archive import read_archive, write_archive
from gpusketch.io.dataset import OPENERS, Dataset, format_suffix, same_name
from gpusketch.io.map_records import Record, map_from, map_record
from gpusketch.io.output import replacing, require_apart, require_room, require_writable, write_npy_header
from gpusketch.io.readers import open_dataset
from gpusketch.io.saving import reporting_damage
from gpusketch_kernels.dtypes import FLOAT32, accumulator
from gpusketch_kernels.gpu import Gpu
from gpusketch_kernels.plan import LANES

ERROR_SAMPLE = 300
FIT_OPTIONS = "kernel", "degree", "gamma", "coef0", "method", "components", "seed", "width"


@click.command()
@click.argument("source", metavar="INPUT", type=shared.EXISTING_FILE)
@click.option("-o", "--output", type=shared.NEW_FILE, required=True, help="The .npy file for the features.")
@click.option("--components", type=click.IntRange(1), default=1024, help="Features for each row.")
@shared.kernel_options
@shared.seed_option
@click.option("--model", type=shared.EXISTING_FILE, help="Apply this saved map, and fit none.")
@shared.table_options
@click.option(
    "--dtype", type=click.Choice(["float32", "float64"]), help="[default: float32, unless a NumPy file needs more]"
)
@shared.device_option
def features(
    source: Path,
    output: Path,
    components: int,
    seed: int,
    model: Path | None,
    dtype: str | None,
    device: str,
    **options: Any,
) -> None:
    """Write kernel features for each row of INPUT.

    INPUT is a .npy, .npz, CSV, TSV, Parquet, LIBSVM or Matrix Market file, plain or .gz, .bz2 or .xz. Beside
    OUT.npy go the fitted map, as OUT.model.npz, and any labels, as OUT.labels.npy.

    \b
      gpusketch features train.csv --label-column -1 --components 4096 -o train.npy
      gpusketch features test.csv --label-column -1 --model train.model.npz -o test.npy
    """
    if output.suffix.lower() in (".csv", ".tsv", ".parquet", ".npz", ".mtx", *OPENERS):
        raise click.UsageError(f"features are written as a plain .npy file, so {output.name} would mislead")
    stem = output.name[:-4] if output.suffix.lower() == ".npy" else output.name
    model_path, labels_path = output.with_name(f"{stem}.model.npz"), output.with_name(f"{stem}.labels.npy")
    require_apart([output, model_path, labels_path], [source])
    require_apart([output, labels_path], [model] if model else [])
    folder, gpu, kernel = (
        require_writable(output).parent,
        shared.chosen_gpu(device),
        shared.KernelChoice.take_from(options),
    )

    reading = shared.read_options(options, is_rbf=kernel.is_rbf, dtype=dtype)
    if model:
        shared.refuse_if_given(FIT_OPTIONS, "is set by the model, so it cannot be given with --model")
        record, feature_map = _load_model(model)
        reading = shared.read_options(options, is_rbf=isinstance(feature_map, FourierMap), dtype=dtype)
        reading = replace(reading, width=feature_map.d, first_index=record.get("source", {}).get("first_index"))

    with open_dataset(source, reading, folder) as data:
        (n_rows, d), m = data.shape, feature_map.m if model else components
        is_numpy = format_suffix(source) in (".npy", ".npz")
        result_type = np.dtype(dtype or (accumulator(float_type(data.rows().dtype)) if is_numpy else FLOAT32))
        require_room(output, n_rows * m * result_type.itemsize)
        shared.show("input", "; ".join([f"{n_rows:,} rows of {d:,} columns", *data.notes]))
        if model:
            _require_same_columns(record, feature_map, data)
        else:
            feature_map = kernel.fit(data.for_training(), m, seed)
            record = kernel.estimator_settings(m, seed) | {"map": map_record(feature_map)}
            record["source"] = {"names": data.names, "first_index": data.first_index}
        paths = [model_path, *[labels_path] * (data.labels is not None), output]
        with replacing(*paths) as files:
            write_archive(files[0], record)
            if data.labels is not None:
                np.save(files[1], data.labels, allow_pickle=False)
            seconds = _write_features(files[-1], feature_map, data, gpu, result_type)
            check = _describe_check()
            error = feature_map.kernel_error(data.for_training(), ERROR_SAMPLE)

    shared.show("map", f"{feature_map.method}, {m:,} components")
    shared.show("backend", shared.describe_device(gpu))
    shared.show("speed", f"{n_rows / seconds:,.0f} rows/s, from the first tile to the last one written")
    shared.show("reference check", check)
    shared.show("kernel error", f"{error:.2%} on {min(n_rows, ERROR_SAMPLE)} rows")
    shared.show("wrote", ", ".join(map(str, reversed(paths))))
    shared.show("for a test set", _command_for_test_set(model_path, options, dtype))


def _load_model(path: Path) -> tuple[Record, FeatureMap]:
    record = read_archive(path)
    if "map" not in record:
        raise ValueError(f"{path} holds a {record.get('type')}, and --model takes a fitted feature map")
    with reporting_damage(path):
        return record, map_from(record["map"])


def _require_same_columns(record: Record, feature_map: FeatureMap, data: Dataset) -> None:
    if data.shape[1] != feature_map.d:
        raise ValueError(
            f"the model takes {feature_map.d} columns and the input has {data.shape[1]}: "
            "check --label-column and --ignore-column"
        )
    fitted = record.get("feature_names") or record.get("source", {}).get("names")
    for position, (then, now) in enumerate(zip(fitted or (), data.names or (), strict=False), start=1):
        if same_name(then) != same_name(now):
            raise ValueError(f"feature {position} is {now!r}, where the model was fitted on {then!r}")


def _write_features(file: BinaryIO, feature_map: FeatureMap, data: Dataset, gpu: Gpu | None, dtype: np.dtype) -> float:
    """Returns the seconds that it took once the kernels were compiled."""
    n_rows = data.shape[0]
    write_npy_header(file, (n_rows, feature_map.m), dtype)
    list(feature_map.stream(gpu, data.tile, min(n_rows, LANES), dtype))
    started = time.perf_counter()
    with shared.progress_bar(n_rows, "features") as bar:
        for _, tile in feature_map.stream(gpu, data.tile, n_rows, dtype):
            file.write(tile.data)
            bar.update(len(tile))
    return time.perf_counter() - started


def _describe_check() -> str:
    if not proofs.proven:
        return "inconclusive: the rows that it saw were zero, or too extreme to judge"
    worst = max(proofs.proven.values())
    return f"passed: {len(proofs.proven)} kernel(s), at most {worst:.1%} of the rounding allowed"


def _command_for_test_set(model: Path, table: dict[str, Any], dtype: str | None) -> str:
    words = ["gpusketch", "features", "TEST_FILE", "--model", str(model)]
    for name, values in (
        ("--label-column", [table["label_column"]]),
        ("--ignore-column", table["ignored_columns"]),
        ("--dtype", [dtype]),
    ):
        words += [word for value in values if value is not None for word in (name, value)]
    words += {True: ["--header"], False: ["--no-header"], None: []}[table["header"]]
    return shlex.join([*words, "-o", "test_features.npy"])
